"""The tracked Jupyter kernel: `python -m gpualloc.kernel install`."""

from __future__ import annotations

import argparse
import json
import os
import sys
import threading
import time
from pathlib import Path

from . import _command
from ._errors import Error


def load_ipython_extension(shell: object) -> None:
    """The kernel loads this module as it starts."""
    from ._magic import register

    register(shell)
    supervisor = os.getppid()
    if str(_parent_of(supervisor)) == os.environ.get("JPY_PARENT_PID"):
        threading.Thread(target=_end_with_jupyter, args=(supervisor, _parent_of(supervisor)), daemon=True).start()


def _end_with_jupyter(supervisor: int, jupyter: int) -> None:
    """A kernel ends when its parent dies. Here that is `gpualloc run`, so a dead server would leave the GPU held."""
    while _parent_of(supervisor) == jupyter:
        time.sleep(1)
    os._exit(1)


def _parent_of(pid: int) -> int | None:
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except (FileNotFoundError, ProcessLookupError):
        return None


def _install(options: argparse.Namespace, run_options: list[str]) -> str:
    try:
        from ipykernel import kernelspec
    except ImportError:
        raise Error(f"the kernel needs ipykernel; install it with: {sys.executable} -m pip install ipykernel") from None
    # A wrong option would show only as a kernel that keeps dying.
    if b"gpualloc run" not in _command.output(["run", *run_options, "--help"]):
        raise ValueError(f"{' '.join(run_options)} are not options of `gpualloc run`")
    folder = kernelspec.install(
        user=options.prefix is None,
        prefix=options.prefix,
        kernel_name=options.name,
        display_name=options.display_name,
    )
    path = Path(folder, "kernel.json")
    spec = json.loads(path.read_text(encoding="utf-8"))
    spec["argv"] = [_command.path(), "run", *run_options, "--", *spec["argv"], "--ext=gpualloc.kernel"]
    path.write_text(json.dumps(spec, indent=1), encoding="utf-8")
    return str(folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m gpualloc.kernel",
        description="Add a Jupyter kernel that runs this Python under `gpualloc run`.",
        epilog="Other options go to `gpualloc run`, such as --need 8GiB or -o notebook-%p.json.",
        allow_abbrev=False,
    )
    parser.add_argument("action", choices=["install"])
    parser.add_argument("--name", default="gpualloc", help="a kernel of the same name is replaced (default: gpualloc)")
    parser.add_argument("--display-name", help="what the menu shows (default: Python (NAME))")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--user", dest="prefix", action="store_const", const=None, help="for you (the default)")
    where.add_argument(
        "--sys-prefix", dest="prefix", action="store_const", const=sys.prefix, help="in this environment"
    )
    where.add_argument("--prefix", help="under PREFIX/share/jupyter")
    options, run_options = parser.parse_known_args()
    options.display_name = options.display_name or f"Python ({options.name})"
    try:
        folder = _install(options, [word for word in run_options if word != "--"])
    except (Error, OSError, ValueError) as error:
        parser.exit(2 if isinstance(error, ValueError) else 125, f"gpualloc: {error}\n")
    print(f'Added the kernel "{options.display_name}" in {folder}')


if __name__ == "__main__":
    main()
