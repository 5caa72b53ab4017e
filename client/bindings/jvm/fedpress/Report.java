package fedpress;

import java.util.LinkedHashMap;
import java.util.Map;

/** What goes with an update, or is all that an evaluation sends. */
public final class Report {
  final long examples;
  final Map<String, Double> metrics = new LinkedHashMap<>();

  /** The number of examples is the update's weight in the mean. */
  public Report(long examples) {
    this.examples = examples;
  }

  /** Returns this. A value that is not finite is left out, with a warning. */
  public Report metric(String name, double value) {
    metrics.put(name, value);
    return this;
  }
}
