package fedpress;

/** Every failure of the SDK. */
public final class FedpressException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** They mean what they do in C++, and are in the order of their numbers there, from 1. */
  public enum Code {
    INVALID_ARGUMENT,
    NOT_FOUND,
    FAILED_PRECONDITION,
    PERMISSION_DENIED,
    DATA_LOSS,
    IO_ERROR,
    UNAVAILABLE,
    CANCELLED,
    INTERNAL,
    DEADLINE_EXCEEDED,
    UNAUTHENTICATED
  }

  private final Code code;

  FedpressException(Code code, String message, Throwable cause) {
    super(message, cause);
    this.code = code;
  }

  static FedpressException invalid(String message) {
    return new FedpressException(Code.INVALID_ARGUMENT, message, null);
  }

  static FedpressException tooLate(String message) {
    return new FedpressException(Code.FAILED_PRECONDITION, message, null);
  }

  public Code getCode() {
    return code;
  }
}
