package fedpress;

import static fedpress.Native.bytes;

import java.io.File;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** How a Client reaches its server, and what it insists on. Each setter returns this. */
public final class ClientOptions {
  /** Signs in place of a key in the credentials. It is also called on the SDK's own thread. */
  public interface Signer {
    /** Returns what "SHA256withECDSA" or "SHA256withRSA" gives. */
    byte[] sign(byte[] message) throws GeneralSecurityException;
  }

  /** The app's own sign-in. It is asked on the thread that called the SDK. */
  public interface IdTokenSource {
    /** Returns a fresh OpenID Connect ID token. */
    String getIdToken() throws IOException;
  }

  /** Hears of lost connections and the like, on the thread that called the SDK. */
  public interface LogListener {
    void onLog(boolean isWarning, String message);
  }

  /** Is called after each frame, on the thread that called the SDK. */
  public interface ProgressListener {
    void onProgress(boolean isUpload, long bytesDone, long bytesTotal);
  }

  private File credentialsFile;
  private String credentialsText;
  private String server;
  private String name;

  private String job;
  private File stateDir;
  private File firstModel;
  private List<Task.Kind> kinds = Arrays.asList(Task.Kind.TRAIN);
  private String[] codecs = {};
  private final Map<String, String> attributes = new LinkedHashMap<>();
  private long giveUpAfterMillis = Client.NO_TIMEOUT;
  private Integer minCohort;
  private Double minNoiseMultiplier;
  private Double minDistributedNoise;
  private boolean requiresSummedReports;
  private Integer maxRounds;

  HttpClient http;
  Signer signer;
  IdTokenSource idToken;
  LogListener log;
  ProgressListener progress;

  private ClientOptions() {}

  /** Starts from a file that `fedpress enroll --https` made. */
  public static ClientOptions fromFile(File credentials) {
    ClientOptions options = new ClientOptions();
    options.credentialsFile = Objects.requireNonNull(credentials);
    return options;
  }

  /** Starts from the text of such a file. */
  public static ClientOptions fromText(String credentials) {
    ClientOptions options = new ClientOptions();
    options.credentialsText = Objects.requireNonNull(credentials);
    return options;
  }

  /** For a server that runs with insecure = true, at an http:// URL. */
  public static ClientOptions insecure(String server, String name) {
    ClientOptions options = new ClientOptions();
    options.server = Objects.requireNonNull(server);
    options.name = Objects.requireNonNull(name);
    return options;
  }

  /**
   * The job to work for, or "*" for any that the client fits. By default it is the job that the
   * server was started with.
   */
  public ClientOptions job(String name) {
    job = name;
    return this;
  }

  /**
   * A folder for this client alone. It keeps the model, the residual, the open task and a half-sent
   * update from one run of the app to the next.
   */
  public ClientOptions stateDir(File folder) {
    stateDir = folder;
    return this;
  }

  /**
   * A safetensors file that the app has shipped with. Where it proves to be the job's first model,
   * the client fetches no frozen tensor and, under a budget, only what has changed.
   */
  public ClientOptions firstModel(File file) {
    firstModel = file;
    return this;
  }

  /** By default, a client only trains. */
  public ClientOptions kinds(Task.Kind... kinds) {
    this.kinds = Arrays.asList(kinds.clone());
    return this;
  }

  /** The codecs to offer; by default all. */
  public ClientOptions codecs(String... names) {
    codecs = names.clone();
    return this;
  }

  /** What the client says of itself, for the job's selection. */
  public ClientOptions attribute(String name, String value) {
    attributes.put(name, value);
    return this;
  }

  /** How long a call keeps trying while the server cannot be reached; by default for ever. */
  public ClientOptions giveUpAfterMillis(long millis) {
    giveUpAfterMillis = millis;
    return this;
  }

  /** Refuses a job without secure aggregation, or one whose sums may have fewer updates. */
  public ClientOptions requireSecureAggregation(int minCohort) {
    this.minCohort = count("minCohort", minCohort);
    return this;
  }

  /** Refuses a job that lets the client add less noise. */
  public ClientOptions requireNoise(double minNoiseMultiplier) {
    this.minNoiseMultiplier = minNoiseMultiplier;
    return this;
  }

  /** Refuses a job whose server can see a sum with less noise. */
  public ClientOptions requireDistributedNoise(double minNoiseMultiplier) {
    minDistributedNoise = minNoiseMultiplier;
    return this;
  }

  /** Refuses a job that would see the client's own metrics. */
  public ClientOptions requireSummedReports() {
    requiresSummedReports = true;
    return this;
  }

  /** The most updates that the client ever sends, as counted in its state folder. */
  public ClientOptions maxRounds(int maxRounds) {
    this.maxRounds = count("maxRounds", maxRounds);
    return this;
  }

  /** In place of HttpURLConnection. Trust in the server, and any proxy, are then its business. */
  public ClientOptions httpClient(HttpClient http) {
    this.http = http;
    return this;
  }

  public ClientOptions signer(Signer signer) {
    this.signer = signer;
    return this;
  }

  /** Is asked whenever the client must enrol. */
  public ClientOptions idToken(IdTokenSource source) {
    idToken = source;
    return this;
  }

  public ClientOptions onLog(LogListener listener) {
    log = listener;
    return this;
  }

  public ClientOptions onProgress(ProgressListener listener) {
    progress = listener;
    return this;
  }

  private static int count(String name, int value) {
    if (value < 0) {
      throw FedpressException.invalid(name + ": expected a whole number from 0, got " + value);
    }
    return value;
  }

  /** Makes C options of the credentials alone. The caller frees them. */
  long readCredentials() {
    long[] made = {0};
    if (credentialsFile != null) {
      Native.optionsFromFile(bytes(credentialsFile.getPath()), made);
    } else if (credentialsText != null) {
      Native.optionsFromText(bytes(credentialsText), made);
    } else {
      Native.optionsInsecure(bytes(server), bytes(name), made);
    }
    return made[0];
  }

  void applyTo(long options) {
    Native.optionsSetStateDir(options, bytes(stateDir == null ? "" : stateDir.getAbsolutePath()));
    if (job != null) {
      Native.optionsSetJob(options, bytes(job));
    }
    if (firstModel != null) {
      Native.optionsSetFirstModel(options, bytes(firstModel.getAbsolutePath()));
    }
    for (Task.Kind kind : Task.Kind.values()) {
      Native.optionsTakeKind(options, kind.ordinal(), kinds.contains(kind));
    }
    for (String codec : codecs) {
      Native.optionsOfferCodec(options, bytes(codec));
    }
    for (Map.Entry<String, String> attribute : attributes.entrySet()) {
      Native.optionsSetAttribute(options, bytes(attribute.getKey()), bytes(attribute.getValue()));
    }
    Native.optionsGiveUpAfter(options, giveUpAfterMillis);
    if (minNoiseMultiplier != null) {
      Native.optionsRequireNoise(options, minNoiseMultiplier);
    }
    if (minDistributedNoise != null) {
      Native.optionsRequireDistributedNoise(options, minDistributedNoise);
    }
    if (requiresSummedReports) {
      Native.optionsRequireSummedReports(options);
    }
    if (minCohort != null) {
      Native.optionsRequireSecureAggregation(options, minCohort);
    }
    if (maxRounds != null) {
      Native.optionsSetMaxRounds(options, maxRounds);
    }
  }
}
