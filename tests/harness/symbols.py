"""What a library exports, as binutils shows it."""

import functools
import re
import subprocess

from harness import programs, system


def tool(name, *arguments):
    return subprocess.run(
        [system.program(name), *arguments], capture_output=True, text=True, check=True, timeout=60
    ).stdout


def exports(library):
    return {line.split()[-1] for line in tool("nm", "--dynamic", "--defined-only", library).splitlines()}


@functools.cache
def tracker_exports():
    return exports(programs.tracker_library())


def driver_hooks():
    return {name for name in tracker_exports() if re.match("cu[A-Z]", name)}


def base_name(export):
    return export.partition("_")[0]
