"""`python -m gpualloc` is the `gpualloc` command, for environments whose programs are not on PATH."""

import os
import signal
import sys

from . import _command
from ._errors import Error

if __name__ == "__main__":
    # Python ignores these, and the tracked program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(_command.path(), ["gpualloc", *sys.argv[1:]])
    except (Error, OSError) as error:
        print(f"gpualloc: {error}", file=sys.stderr)
        sys.exit(125)
