"""An ordinary user's files stay as they are, with an overlay, with Landlock alone, and when there is neither."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from harness import programs, system
from harness.binary import BINARY
from harness.processes import eventually

FILES = ["overwritten", "appended", "truncated", "mapped", "renamed", "replaced", "deleted"]
FILES += ["latest/deep/weights", "logs/today"]
# Each as what the machine lacks.
OVERLAY, OVERLAY_ALONE, LANDLOCK, MOUNTS_REFUSED, NEITHER = (
    "",
    "landlock",
    "namespaces",
    "mounts",
    "namespaces,landlock",
)


class User:
    """Has a project and a home. Its data is elsewhere, beneath a folder that is another user's if the test is root."""

    def __init__(self, gpualloc, top, far):
        self.gpualloc = gpualloc
        self.folders = [top / "my project, v2:a", top / "home", far / "data"]
        self.project, self.home, _ = self.folders
        self.temporary = top / "tmp"
        self.temporary.mkdir()
        for path in (folder / name for folder in self.folders for name in FILES):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("old")
        self.binary, self.without, self.script = (
            shutil.copy(path, top) for path in (BINARY, programs.build("fit/without.c"), programs.path("fit/edits.py"))
        )
        self.python = shutil.which("python3", path=os.defpath) or system.program("python3")
        gpualloc.env = {"PATH": os.defpath, "HOME": self.home, "TMPDIR": self.temporary, "GPUALLOC_DIR": top / "state"}
        gpualloc.env |= {"XDG_CACHE_HOME": top / "cache", "FOLDERS": json.dumps(list(map(str, self.folders)))}
        self.options = dict(binary=self.without, cwd=self.project)
        if os.geteuid() == 0:
            uid, other = system.spare_uids()
            self.options |= dict(user=uid, group=uid, extra_groups=[])
            for path in top, *top.rglob("*"), far, *far.rglob("*"):
                os.chown(path, uid, uid)
            # As on a cluster, where a project's folder belongs to a group that is not the user's first.
            os.chown(self.project / "logs", uid, other)
        self.before = self.state()

    def state(self):
        paths = (path for folder in self.folders for path in [folder, *folder.rglob("*")])
        return {path: (path.lstat().st_ctime_ns, path.is_file() and path.read_text()) for path in paths}

    def arguments(self, lacking, *words):
        return [lacking, self.binary, *words, "--", self.python, self.script]

    def __call__(self, lacking, *words, **options):
        return self.gpualloc(*self.arguments(lacking, *words), **self.options, **options)

    def assert_unharmed(self):
        assert self.state() == self.before
        assert list(self.temporary.iterdir()) == []


@pytest.fixture
def user(gpualloc, user_namespaces):
    with tempfile.TemporaryDirectory(dir="/tmp") as top, tempfile.TemporaryDirectory(dir="/var/tmp") as far:
        yield User(gpualloc, Path(top), Path(far))
        gpualloc.close()


@pytest.mark.parametrize("lacking", [OVERLAY, OVERLAY_ALONE])
def test_with_an_overlay_every_edit_works_and_none_is_real(user, lacking):
    user(lacking, "fit", "--on", "l4,t4")
    user.assert_unharmed()


@pytest.mark.parametrize("lacking", [LANDLOCK, MOUNTS_REFUSED])
def test_with_landlock_alone_every_edit_is_refused_and_that_is_explained(user, lacking):
    done = user(lacking, "fit", "--on", "l4", status=125)
    assert done.stderr.count("Permission denied") + done.stderr.count("cross-device") == 9 * len(user.folders)
    assert "every write outside $TMPDIR" in done.stderr and "--no-protect" in done.stderr
    user.assert_unharmed()


def test_with_neither_nothing_runs_unless_the_user_insists(user):
    assert "--no-protect" in user(NEITHER, "fit", status=125).stderr
    assert "without --protect" in user(NEITHER, "run", "--simulate", "l4", "--protect", status=125).stderr
    user.assert_unharmed()
    user(NEITHER, "fit", "--on", "l4", "--no-protect", env={"FOLDERS": json.dumps([str(user.home)])})
    assert (user.home / "overwritten").read_text() == "new"


@pytest.mark.parametrize("lacking", [OVERLAY, LANDLOCK])
def test_a_killed_fit_leaves_no_change_no_process_and_no_scratch_folder(user, lacking, processes_of):
    fit = user.gpualloc.start(*user.arguments(lacking, "fit"), "wait", **user.options)
    eventually(lambda: "edits-done" in processes_of(user.project))
    os.killpg(fit.pid, signal.SIGKILL)
    eventually(lambda: not processes_of(user.project))
    user.assert_unharmed()


def test_run_protects_only_when_asked_and_keeps_its_own_report(user):
    report = user.home.parent / "report.json"
    assert json.loads(user(OVERLAY, "run", "--simulate", "l4", "--protect", "-o", report).stdout) == []
    assert json.loads(report.read_text())["processes"][0]["devices"][0]["layers"]["driver"]["peak_bytes"] == 1 << 20
    user.assert_unharmed()
    assert "--simulate" in user(OVERLAY, "run", "--protect", status=2).stderr
    assert "--protect" in user(OVERLAY, "run", "--simulate", "l4", status=None).stderr
    assert (user.project / "overwritten").read_text() == "new"


@pytest.mark.parametrize("lacking", [OVERLAY, LANDLOCK])
def test_a_protected_program_has_its_caches_its_temporary_folder_and_its_output(user, lacking):
    cache = user.gpualloc.env["HF_HOME"] = user.home / "latest"
    script = 'cd "$HF_HOME/deep" && echo er > more && cat weights more > "$TMPDIR/x" && cat "$TMPDIR/x" > /dev/stdout'
    with open(user.home.parent / "log", "w") as log:
        os.fchmod(log.fileno(), 0o666)
        words = [lacking, user.binary, "run", "--simulate", "l4", "--protect", "--", "sh", "-c", script]
        user.gpualloc(*words, stdout=log, **user.options)
    assert Path(log.name).read_text() == "older\n" and not (cache / "deep" / "more").exists()
    user.assert_unharmed()


def test_with_landlock_alone_a_socket_fits_in_the_temporary_folder_however_long_the_users_is(user):
    long = user.temporary / ("x" * 100)
    long.mkdir()
    os.chown(long, user.temporary.stat().st_uid, -1)
    # As a data loader's workers do.
    script = """import multiprocessing.connection, os, socket
multiprocessing.connection.Listener().close()
socket.socket(socket.AF_UNIX).bind(os.environ["TMPDIR"] + "/" + "y" * 64)
print(os.environ["TMPDIR"], os.path.realpath(os.environ["TMPDIR"]))"""
    words = [LANDLOCK, user.binary, "run", "--simulate", "l4", "--protect", "--", user.python, "-c", script]
    given, real = map(Path, user.gpualloc(*words, env={"TMPDIR": str(long)}, **user.options).stdout.split())
    assert not given.parents[1].exists() and not real.parent.exists()
    long.rmdir()
    user.assert_unharmed()
