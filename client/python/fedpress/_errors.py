# In the order of the C++ SDK's StatusCode, from 1.
_CODES = (
    "invalid_argument",
    "not_found",
    "failed_precondition",
    "permission_denied",
    "data_loss",
    "io_error",
    "unavailable",
    "cancelled",
    "internal",
    "deadline_exceeded",
)


class Error(Exception):
    """A failure, with a message that names its cause and a `code` such as "unavailable"."""

    def __init__(self, message: str, code: str | int = "invalid_argument") -> None:
        super().__init__(message)
        self.code: str = _CODES[code - 1] if isinstance(code, int) else code
