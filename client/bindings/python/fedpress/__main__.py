"""The `fedpress` command, which the package carries as a native program."""

import os
import signal
import sys
from typing import NoReturn

from fedpress._local_server import PROGRAM


def main() -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The program would inherit Python's choice.
    os.execv(PROGRAM, ["fedpress", *sys.argv[1:]])


if __name__ == "__main__":
    main()
