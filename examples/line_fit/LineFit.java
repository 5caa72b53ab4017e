import fedpress.Client;
import fedpress.ClientOptions;
import fedpress.Receipt;
import fedpress.Report;
import fedpress.Task;
import java.io.File;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.util.Map;

/** Fits y = slope * x + offset to this device's points. The model is one F32[2] tensor, "line". */
final class LineFit {
  public static void main(String[] arguments) {
    try (Client client = new Client(ClientOptions.fromFile(new File(arguments[0])))) {
      for (Task task : client) {
        float rate = (float) task.getConfig().getDouble("learning_rate");
        Map<String, ByteBuffer> weights = task.fetch();
        FloatBuffer line = weights.get("line").asFloatBuffer();
        for (int x = -1; x <= 1; x++) {
          float error = line.get(0) * x + line.get(1) - (2 * x + 1);
          line.put(0, line.get(0) - rate * error * x).put(1, line.get(1) - rate * error);
        }
        Receipt receipt = task.submit(weights, new Report(3));
        if (!receipt.isAccepted()) {
          System.out.println(receipt.getReason());
        }
      }
    }
  }
}
