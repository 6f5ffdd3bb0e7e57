"""Programs that do a round of work on request, so that several can take turns within one run."""

import contextlib
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import programs
from harness.binary import MACHINE, Gpualloc


class Contender:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.first = self._answer()

    def _answer(self) -> float:
        assert self.process.stdout and self.process.stderr
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"{self.process.args!r} ended:\n{self.process.stderr.read()}")
        return float(line)

    def round(self, request: str = "") -> float:
        print(request, file=self.process.stdin, flush=True)
        return self._answer()

    def program_pid(self) -> int:
        """Of the program under `gpualloc run`, which starts it last."""
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()[-1])


class Arena:
    def __init__(self, folder: Path) -> None:
        self.gpualloc = Gpualloc(folder)
        self.bare_environment = programs.untracked_environment(self.gpualloc)

    def bare(self, *command: object) -> Contender:
        return Contender(self.gpualloc.start(*command[1:], binary=command[0], env=self.bare_environment))

    def tracked(self, *command: object, flags: Sequence[str] = ()) -> Contender:
        # A job on a real GPU is not protected.
        simulate = "--simulate", MACHINE, "--no-protect", "--network"
        return Contender(self.gpualloc.start("run", "--quiet", *simulate, *flags, "--", *command))

    @contextlib.contextmanager
    def heat(self) -> Iterator[None]:
        """Ends the programs that were started in it."""
        try:
            yield
        finally:
            self.gpualloc.close()


def in_turns(contenders: Sequence[Contender], rounds: int) -> list[float]:
    """Each one's fifth percentile. On a shared host the median moves with the neighbours, by more than is measured."""
    times = [[contender.round() for contender in contenders] for _ in range(rounds)]
    return [statistics.quantiles(own, n=20)[0] for own in zip(*times)]


def over_starts(measures: Iterator[list[float]]) -> list[float]:
    """The median over several starts, since a process's address layout moves its speed by a few percent."""
    return [statistics.median(own) for own in zip(*measures)]
