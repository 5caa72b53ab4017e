package fedpress;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * A job's published model, whose signature has been checked. Nothing is fetched until the app asks.
 * Weights are as for a {@link Task}.
 *
 * <p>A fetch gives this model, or a later one if the client has found that meanwhile or the server
 * no longer keeps this one. The round and the version are then those of the model that was fetched.
 */
public final class PublishedModel {
  private final Calls calls;
  private final String askedJob;
  private final String job;
  private final Map<String, TensorInfo> tensors = new LinkedHashMap<>();
  private volatile int round;
  private volatile long version;

  PublishedModel(Calls calls, String askedJob, long handle) {
    this.calls = calls;
    this.askedJob = askedJob;
    job = Native.text(Native.publishedJob(handle));
    noteModel(handle);
    for (int index = 0; index < Native.publishedTensorCount(handle); index++) {
      TensorInfo info = TensorInfo.ofPublished(handle, index);
      tensors.put(info.getName(), info);
    }
  }

  private void noteModel(long handle) {
    round = (int) Native.publishedRound(handle);
    version = Native.publishedVersion(handle);
  }

  public String getJob() {
    return job;
  }

  /** The round whose result it is; 0 for the job's first model. */
  public int getRound() {
    return round;
  }

  /** Equal versions mean equal values. */
  public long getVersion() {
    return version;
  }

  /** In order of name. */
  public List<TensorInfo> getTensors() {
    return new ArrayList<>(tensors.values());
  }

  /** The weights in new buffers, without the local tensors. Tied names share their memory. */
  public Map<String, ByteBuffer> fetch(long timeoutMillis) {
    Map<String, ByteBuffer> weights = BorrowedModel.allocateAll(tensors);
    fetchInto(weights, timeoutMillis);
    return BorrowedModel.withTiedNames(weights, tensors);
  }

  public Map<String, ByteBuffer> fetch() {
    return fetch(Client.NO_TIMEOUT);
  }

  /** The same, into the app's own buffers. Frozen tensors that it leaves out are not downloaded. */
  public void fetchInto(Map<String, ? extends Buffer> weights, long timeoutMillis) {
    calls.begin();
    try (BorrowedModel model = new BorrowedModel()) {
      model.addAll(weights, tensors, true);
      long handle = calls.publishedOf(askedJob);
      Native.publishedFetch(handle, model.handle, timeoutMillis);
      noteModel(handle);
    } catch (FedpressException e) {
      throw calls.explain(e);
    } finally {
      calls.end();
    }
  }

  public void fetchInto(Map<String, ? extends Buffer> weights) {
    fetchInto(weights, Client.NO_TIMEOUT);
  }
}
