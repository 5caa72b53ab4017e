package fedpress;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.Buffer;

/** The C API, by the conventions of jni_adapter.h, and the methods that it calls back. */
final class Native {
  private static final String LIBRARY = "fedpress-jni";

  static {
    String system = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
    String file = System.mapLibraryName(LIBRARY);
    try (InputStream packed = Native.class.getResourceAsStream(system + "/" + file)) {
      if (packed == null) {
        System.loadLibrary(LIBRARY);
      } else {
        unpackAndLoad(packed, file);
      }
    } catch (IOException e) {
      throw new UnsatisfiedLinkError("cannot unpack " + file + " into java.io.tmpdir: " + e);
    }
  }

  private Native() {}

  private static void unpackAndLoad(InputStream packed, String name) throws IOException {
    File file = File.createTempFile("fedpress", name);
    try {
      try (OutputStream out = new FileOutputStream(file)) {
        byte[] block = new byte[1 << 16];
        for (int size = packed.read(block); size >= 0; size = packed.read(block)) {
          out.write(block, 0, size);
        }
      }
      System.load(file.getAbsolutePath());
    } finally {
      file.delete();
    }
  }

  static byte[] bytes(String text) {
    if (text.indexOf('\0') >= 0) {
      throw FedpressException.invalid("expected text without a zero character");
    }
    return text.getBytes(UTF_8);
  }

  static String text(byte[] bytes) {
    return new String(bytes, UTF_8);
  }

  static void fail(int code, byte[] message) {
    throw new FedpressException(FedpressException.Code.values()[code - 1], text(message), null);
  }

  static void onLog(long hooks, boolean isWarning, byte[] message) {
    Hooks.of(hooks).log(isWarning, text(message));
  }

  static void onProgress(long hooks, boolean isUpload, long bytesDone, long bytesTotal) {
    Hooks.of(hooks).progress(isUpload, bytesDone, bytesTotal);
  }

  static byte[] onSign(long hooks, byte[] message) {
    return Hooks.of(hooks).sign(message);
  }

  static byte[] onIdToken(long hooks) {
    return Hooks.of(hooks).idToken();
  }

  static void onRequest(long hooks, long call) {
    Hooks.of(hooks).request(new HttpCall(call));
  }

  static void onAbort(long call) {
    HttpCall.abort(call);
  }

  static native void modelNew(long[] model);

  static native void modelAdd(
      long model, byte[] name, byte[] dtype, long[] shape, Buffer data, long bytes);

  static native void modelFree(long model);

  static native void optionsFromFile(byte[] path, long[] options);

  static native void optionsFromText(byte[] credentials, long[] options);

  static native void optionsInsecure(byte[] server, byte[] name, long[] options);

  static native void optionsOfferCodec(long options, byte[] name);

  static native void optionsSetStateDir(long options, byte[] path);

  static native void optionsSetFirstModel(long options, byte[] path);

  static native void optionsSetJob(long options, byte[] name);

  static native void optionsSetAttribute(long options, byte[] name, byte[] value);

  static native void optionsTakeKind(long options, long kind, boolean take);

  static native void optionsGiveUpAfter(long options, long millis);

  static native void optionsRequireSecureAggregation(long options, long minCohort);

  static native void optionsRequireNoise(long options, double minNoiseMultiplier);

  static native void optionsRequireDistributedNoise(long options, double minNoiseMultiplier);

  static native void optionsRequireSummedReports(long options);

  static native void optionsSetMaxRounds(long options, long maxRounds);

  static native void optionsSetHooks(long options, long hooks, boolean signs, boolean signsIn);

  static native byte[] optionsCa(long options);

  static native byte[] optionsServerName(long options);

  static native byte[] optionsProxy(long options);

  static native void optionsFree(long options);

  static native byte[] httpMethod(long call);

  static native byte[] httpUrl(long call);

  static native boolean httpHeader(long call, long index, byte[][] name, byte[][] value);

  static native byte[] httpBody(long call);

  static native long httpTimeoutMillis(long call);

  static native void httpAddHeader(long call, byte[] name, byte[] value);

  static native void httpSetStatus(long call, long status);

  static native boolean httpAddBody(long call, byte[] bytes);

  static native void httpWatchForCancel(long call);

  static native void httpFinish(long call, long code, byte[] message);

  static native void clientNew(long options, long[] client);

  static native void clientNextTask(long client, long timeoutMillis, long[] task);

  static native void clientCheckIn(long client, long timeoutMillis, long[] task, long[] comeBack);

  static native void clientFindModel(long client, byte[] job, long timeoutMillis, long[] found);

  static native boolean clientPending(
      long client, long[] round, long[] bytes, boolean[] provisional);

  static native void clientDiscardPending(long client);

  static native long clientHeldVersion(long client);

  static native void clientCancel(long client);

  static native void clientInterrupt(long client);

  static native void clientFree(long client);

  static native byte[] taskJob(long task);

  static native long taskKind(long task);

  static native long taskRound(long task);

  static native long taskRounds(long task);

  static native long taskDownloadBytes(long task);

  static native long taskVersion(long task);

  static native boolean taskResumed(long task);

  static native long taskTimeLeftMillis(long task);

  static native boolean taskCancelled(long task);

  static native void taskConfigBoolean(long task, byte[] key, boolean[] value);

  static native void taskConfigInteger(long task, byte[] key, long[] value);

  static native void taskConfigNumber(long task, byte[] key, double[] value);

  static native void taskConfigText(long task, byte[] key, byte[][] value);

  static native void taskConfigJson(long task, byte[][] json);

  static native long taskTensorCount(long task);

  /** Returns the shape. */
  static native long[] taskTensor(
      long task, long index, byte[][] name, byte[][] dtype, long[] bytes, long[] role);

  static native byte[] taskTensorSameAs(long task, long index);

  static native void taskFetch(long task, long model, long timeoutMillis);

  static native void taskSetMetric(long task, byte[] name, double value);

  static native void taskClearMetrics(long task);

  static native void taskSubmit(
      long task, long model, long examples, long timeoutMillis, boolean[] accepted);

  static native boolean taskProvisional(long task);

  static native byte[] taskReason(long task);

  static native void taskGiveBack(long task);

  static native void taskFree(long task);

  static native byte[] publishedJob(long published);

  static native long publishedRound(long published);

  static native long publishedVersion(long published);

  static native long publishedTensorCount(long published);

  /** Returns the shape. */
  static native long[] publishedTensor(
      long published, long index, byte[][] name, byte[][] dtype, long[] bytes, long[] role);

  static native byte[] publishedTensorSameAs(long published, long index);

  static native void publishedFetch(long published, long model, long timeoutMillis);

  static native void publishedFree(long published);
}
