import fedpress.Client;
import fedpress.ClientOptions;
import fedpress.FedpressException;
import fedpress.FedpressException.Code;
import fedpress.PublishedModel;
import fedpress.Report;
import fedpress.Task;
import fedpress.TensorInfo;
import java.io.File;
import java.io.IOException;
import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyFactory;
import java.security.PrivateKey;
import java.security.Signature;
import java.security.SignatureException;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/** Usage: ApiChecks CHECK, in the folder of test_apis.py's job. */
final class ApiChecks {
  public static void main(String[] arguments) throws ReflectiveOperationException {
    ApiChecks.class.getDeclaredMethod(arguments[0]).invoke(null);
    System.out.println("passed");
  }

  private static ClientOptions options(String name) {
    return ClientOptions.fromFile(new File(name + ".toml"));
  }

  private static FedpressException fails(Code code, String words, Runnable call) {
    try {
      call.run();
    } catch (FedpressException e) {
      assert e.getCode() == code && e.getMessage().contains(words) : e.getCode() + ": " + e;
      return e;
    }
    throw new AssertionError("expected " + code);
  }

  private static ByteBuffer direct(int bytes) {
    return ByteBuffer.allocateDirect(bytes).order(ByteOrder.LITTLE_ENDIAN);
  }

  private static Map<String, Buffer> with(Map<String, ByteBuffer> all, String name, Buffer other) {
    Map<String, Buffer> changed = new HashMap<>(all);
    changed.put(name, other);
    return changed;
  }

  static void checkThePublishedModelIsFetchedAndPatched() {
    PublishedModel first;
    try (Client client = new Client(options("a").stateDir(new File("state-a")))) {
      first = client.findModel();
      assert first.getRound() == 0 && first.getTensors().get(3).getSameAs().equals("w");
      assert first.fetch().get("half").getShort(0) == 0x3fc0;
      for (Task task : client) {
        Map<String, ByteBuffer> weights = task.fetch();
        weights.get("w").putFloat(20, task.getRound() * 10);
        task.submit(weights, new Report(1));
      }
      Map<String, ByteBuffer> last = client.fetchModel();
      assert last.get("tied").getFloat(20) == 30 && !last.containsKey("mine");
      assert client.findModel().getVersion() != first.getVersion();
      assert first.fetch().get("w").getFloat(20) == 30 && first.getRound() == 3;
    }
    fails(Code.FAILED_PRECONDITION, "closed", first::fetch);
  }

  static void checkTasksDescribeThemselvesAndTakeUpdates() {
    List<Boolean> progress = new ArrayList<>();
    try (Client client = new Client(options("a").onProgress((up, done, all) -> progress.add(up)))) {
      Task task = client.checkIn().getTask();
      assert task.getKind() == Task.Kind.TRAIN && task.getRound() == 1 && task.getRounds() == 3;
      assert task.getConfig().getDouble("rate") == 0.5 && task.getConfig().getLong("epochs") == 3;
      assert task.getConfig().getString("greeting").equals("grüß 😀");
      assert task.getConfig().getBoolean("on") && task.getConfig().toJson().contains("[1,2]");
      fails(Code.NOT_FOUND, "absent", () -> task.getConfig().getLong("absent"));
      TensorInfo info = task.getTensors().get(4);
      assert info.getName().equals("w") && Arrays.equals(info.getShape(), new long[] {2, 3});
      assert client.getHeldVersion() == 0 && task.getTimeLeftMillis() > 0 && !task.isCancelled();

      Map<String, ByteBuffer> weights = task.fetch();
      assert !weights.containsKey("mine") && weights.get("count").getLong(0) == 7;
      assert weights.get("half").getShort(0) == 0x3fc0 && weights.get("w").getFloat(20) == 5;
      assert client.getHeldVersion() == task.getVersion();
      weights.get("w").putFloat(9);
      assert weights.get("tied").getFloat(0) == 9 && info.getSameAs() == null;
      assert task.submit(weights, new Report(1)).isAccepted();
      assert progress.equals(List.of(false, true));

      FloatBuffer around = direct(16).asFloatBuffer();
      client.nextTask().fetchInto(with(weights, "half", around.position(1).limit(3).slice()));
      assert around.clear().equals(FloatBuffer.wrap(new float[] {0, 1.5f, -2, 0}));
      assert weights.get("w").getFloat(0) == 9 && task.isCancelled();
      fails(Code.FAILED_PRECONDITION, "round 1 has ended", task::fetch);
    }
  }

  static void checkBadInputLeavesTheTaskOpen() {
    try (Client client = new Client(options("a"))) {
      Task task = client.nextTask();
      Map<String, ByteBuffer> weights = task.fetch();
      Map<String, Buffer> bad =
          Map.of(
              "direct", FloatBuffer.allocate(6),
              "little-endian", ByteBuffer.allocateDirect(24),
              "20", direct(20),
              "FloatBuffer", direct(24).asIntBuffer(),
              "read-only", direct(24).asReadOnlyBuffer().order(ByteOrder.LITTLE_ENDIAN));
      for (String words : bad.keySet()) {
        Map<String, Buffer> changed = with(weights, "w", bad.get(words));
        fails(Code.INVALID_ARGUMENT, words, () -> task.fetchInto(changed));
      }
      Map<String, Buffer> misspelt = with(weights, "W", direct(24));
      fails(Code.INVALID_ARGUMENT, "\"W\"", () -> task.submit(misspelt, new Report(1)));
      Report nameless = new Report(1).metric("", 1);
      fails(Code.INVALID_ARGUMENT, "metric", () -> task.submit(weights, nameless));
      assert task.submit(weights, new Report(1).metric("loss", 2)).isAccepted();
    }
  }

  static void checkShippedFirstModelsShortenTheDownload() {
    try (Client plain = new Client(options("a"));
        Client shipped = new Client(options("b").firstModel(new File("model.safetensors")))) {
      Task first = plain.nextTask();
      final ByteBuffer base = first.fetch().get("base");
      first.giveBack();
      Task task = shipped.nextTask();
      assert task.getDownloadBytes() < first.getDownloadBytes() / 10;
      assert task.fetch().get("base").equals(base);
    }
  }

  static void checkBadOptionsAreNamed() {
    fails(Code.NOT_FOUND, "absent.toml", () -> new Client(options("absent")));
    fails(Code.INVALID_ARGUMENT, "gzip", () -> new Client(options("a").codecs("gzip")));
    ClientOptions forGrpc = ClientOptions.insecure("127.0.0.1:1", "a");
    fails(Code.INVALID_ARGUMENT, "URL", () -> new Client(forGrpc));
    try (Client client = new Client(options("a").requireSecureAggregation(3))) {
      fails(Code.FAILED_PRECONDITION, "secure aggregation", client::nextTask);
    }
  }

  static void checkWaitsEndByTimeoutInterruptOrClose() throws InterruptedException {
    try (Client first = new Client(options("a"))) {
      final Task task = first.nextTask();
      Client second = new Client(options("b"));
      assert second.checkIn().getComeBackAfterMillis() > 0;
      fails(Code.DEADLINE_EXCEEDED, "300 ms", () -> second.nextTask(300));
      for (Consumer<Client> end : List.<Consumer<Client>>of(Client::interrupt, Client::close)) {
        Thread waiter = new Thread(() -> fails(Code.CANCELLED, "", second::nextTask));
        waiter.setUncaughtExceptionHandler((thread, error) -> Runtime.getRuntime().halt(1));
        waiter.start();
        Thread.sleep(1000);
        end.accept(second);
        waiter.join();
      }
      fails(Code.FAILED_PRECONDITION, "closed", second::nextTask);
      second.close();
      task.giveBack();
      assert task.isCancelled();
      while (Thread.getAllStackTraces().keySet().toString().contains("fedpress")) {
        Thread.sleep(10);
      }
    }
  }

  static void checkListenersMayThrowButNotCloseTheClient() {
    CompletableFuture<Client> own = new CompletableFuture<>();
    ClientOptions options = options("a").onProgress((up, done, all) -> own.join().close());
    try (Client client = new Client(options)) {
      own.complete(client);
      Task task = client.nextTask();
      fails(Code.FAILED_PRECONDITION, "a callback may only", task::fetch);
      assert !task.isCancelled();
    }
  }

  // As Kotlin may.
  @SuppressWarnings("unchecked")
  private static <T extends Throwable> void throwChecked(String message) throws T {
    throw (T) new Exception(message);
  }

  static void checkCallbacksMayThrowAnything() {
    ClientOptions offline = options("a").httpClient(call -> throwChecked("offline"));
    try (Client client = new Client(offline.giveUpAfterMillis(100))) {
      fails(Code.UNAVAILABLE, "offline", client::checkIn);
    }
    String thrown = "";
    ClientOptions nosy = options("a").onProgress((up, done, all) -> throwChecked("listener"));
    try (Client client = new Client(nosy)) {
      client.nextTask().fetch();
    } catch (Exception e) {
      thrown = e.getMessage();
    }
    assert thrown.equals("listener");
  }

  static void checkCloseEndsEvenCallsThatHaveJustBegun() throws InterruptedException {
    ClientOptions silent = options("a").httpClient(call -> call.onCancel(call::finish));
    for (int tries = 0; tries < 400; tries++) {
      Client client = new Client(silent);
      CompletableFuture<Task> waiting = CompletableFuture.supplyAsync(client::nextTask);
      client.close();
      assert waiting.handle((task, failure) -> failure).join() != null;
    }
  }

  static void checkTheAppsHttpClientIsRetriedAndCancelled() {
    CompletableFuture<String> aborted = new CompletableFuture<>();
    List<String> log = new ArrayList<>();
    ClientOptions options = options("a").onLog((isWarning, message) -> log.add(message));
    options.httpClient(
        call -> {
          if (log.isEmpty()) {
            throw new IOException("offline");
          }
          call.onCancel(
              () -> {
                aborted.complete(call.getMethod());
                call.fail(new IOException("aborted"));
              });
        });
    try (Client client = new Client(options)) {
      fails(Code.DEADLINE_EXCEEDED, "", () -> client.nextTask(1000));
      assert aborted.join().equals("POST") && log.get(0).contains("offline");
    }
  }

  static void checkKeystoresSignIn() throws Exception {
    for (String[] kind : new String[][] {{"ec", "EC", "ECDSA"}, {"rs", "RSA", "RSA"}}) {
      byte[] der = Files.readAllBytes(Path.of(kind[0] + ".der"));
      PrivateKey key =
          KeyFactory.getInstance(kind[1]).generatePrivate(new PKCS8EncodedKeySpec(der));
      ClientOptions.Signer signer =
          message -> {
            Signature signature = Signature.getInstance("SHA256with" + kind[2]);
            signature.initSign(key);
            signature.update(message);
            return signature.sign();
          };
      try (Client client = new Client(options(kind[0]).signer(signer))) {
        client.nextTask().giveBack();
      }
    }
    ClientOptions.Signer locked =
        message -> {
          throw new SignatureException("locked");
        };
    try (Client client = new Client(options("ec").signer(locked))) {
      Throwable cause = fails(Code.UNAUTHENTICATED, "signing", client::nextTask).getCause();
      assert cause.getMessage().equals("locked");
    }
  }
}
