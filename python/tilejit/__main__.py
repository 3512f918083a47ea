"""Starts the `tilejit` command, which is a C program inside the package."""

import os
import signal
import sys

from ._library import NATIVE, find_nvrtc


def main() -> None:
    command = str(NATIVE / "tilejit")
    if nvrtc := find_nvrtc():
        os.environ["TILEJIT_NVRTC"] = nvrtc
    # Python ignores these, and a program inherits that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
