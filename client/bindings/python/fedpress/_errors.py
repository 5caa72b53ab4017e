class Error(Exception):
    """A failure, with a message that names its cause and a `code` such as "unavailable"."""

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
