import fedpress.Client;
import fedpress.ClientOptions;
import fedpress.Report;
import fedpress.Task;
import fedpress.TensorInfo;
import java.io.File;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.util.Map;

/** The same as probe.c, in Java. */
final class Probe {
  public static void main(String[] arguments) {
    int step = Integer.parseInt(arguments[2]);
    ClientOptions options =
        ClientOptions.fromFile(new File(arguments[0]))
            .stateDir(arguments[1].isEmpty() ? null : new File(arguments[1]))
            .onLog((isWarning, text) -> System.err.println(isWarning ? "warning: " + text : text));
    try (Client client = new Client(options)) {
      for (Task task : client) {
        Map<String, ByteBuffer> weights = task.fetch();
        int hash = 0x811c9dc5;
        for (TensorInfo info : task.getTensors()) {
          ByteBuffer bytes = weights.get(info.getName());
          FloatBuffer values = bytes.asFloatBuffer();
          while (bytes.hasRemaining()) {
            hash = (hash ^ (bytes.get() & 0xff)) * 16777619;
          }
          for (int i = 0; info.getRole() == TensorInfo.Role.TRAINABLE && i < values.limit(); i++) {
            values.put(i, values.get(i) + step * (i % 13 - 6) / 1024f);
          }
        }
        System.out.printf(
            "task %d %d %d %s%n",
            task.getRound(),
            task.isResumed() ? 1 : 0,
            task.getDownloadBytes(),
            Integer.toUnsignedString(hash));
        if (task.getRound() == Integer.parseInt(arguments[3])) {
          Runtime.getRuntime().halt(3);
        }
        if (!task.submit(weights, new Report(1)).isAccepted()) {
          System.exit(2);
        }
      }
    }
  }
}
