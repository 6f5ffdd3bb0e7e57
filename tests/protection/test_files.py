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
from harness.machines import LANDLOCK, MOUNTS_REFUSED, NEITHER, OVERLAY, OVERLAY_ALONE, both_methods
from harness.processes import eventually, working_in

FILES = ["overwritten", "appended", "truncated", "mapped", "renamed", "replaced", "deleted"]
FILES += ["latest/deep/weights", "logs/today"]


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
            shutil.copy(path, top)
            for path in (BINARY, programs.build("protection/without.c"), programs.path("protection/edits.py"))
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

    def run(self, lacking, *command, flags=(), **options):
        words = [lacking, self.binary, "run", "--simulate", "l4", *flags, "--", *command]
        return self.gpualloc(*words, **self.options, **options)

    def assert_unharmed(self):
        assert self.state() == self.before
        assert list(self.temporary.iterdir()) == []


@pytest.fixture
def user(gpualloc):
    system.unshare("--map-root-user", "--mount")
    with tempfile.TemporaryDirectory(dir="/tmp") as top, tempfile.TemporaryDirectory(dir="/var/tmp") as far:
        yield User(gpualloc, Path(top), Path(far))
        gpualloc.close()


@pytest.mark.parametrize("lacking", [OVERLAY, OVERLAY_ALONE, LANDLOCK, MOUNTS_REFUSED])
def test_in_every_try_every_edit_works_and_none_is_real(user, lacking):
    user(lacking, "fit", "--on", "l4,t4")
    user.assert_unharmed()


def test_with_neither_nothing_runs_unless_the_user_insists(user):
    for words in ["fit"], ["run", "--simulate", "l4"]:
        assert "--no-protect" in user(NEITHER, *words, status=125).stderr
    user.assert_unharmed()
    user(NEITHER, "fit", "--on", "l4", "--no-protect", env={"FOLDERS": json.dumps([str(user.home)])})
    assert (user.home / "overwritten").read_text() == "new"


@both_methods
def test_a_killed_fit_leaves_no_change_no_process_and_no_scratch_folder(user, lacking):
    fit = user.gpualloc.start(*user.arguments(lacking, "fit"), "wait", **user.options)
    eventually(lambda: "edits-done" in working_in(user.project))
    os.killpg(fit.pid, signal.SIGKILL)
    eventually(lambda: not working_in(user.project))
    user.assert_unharmed()


@both_methods
def test_a_program_that_outlives_a_killed_run_still_changes_nothing(user, lacking):
    script = "echo started; read line; echo junk > overwritten; chmod 0 appended; echo tried"
    run = user.gpualloc.start(lacking, user.binary, "run", "--simulate", "l4", "--", "sh", "-c", script, **user.options)
    assert run.stdout.readline() == "started\n"
    run.kill()
    run.wait()
    assert run.communicate("\n", timeout=60)[0] == "tried\n"
    assert user.state() == user.before


@both_methods
def test_run_protects_unless_told_not_to_and_keeps_its_own_report(user, lacking):
    report = user.home.parent / "report.json"
    assert json.loads(user(lacking, "run", "--simulate", "l4", "-o", report).stdout) == []
    assert json.loads(report.read_text())["processes"][0]["devices"][0]["layers"]["driver"]["peak_bytes"] == 1 << 20
    user(lacking, "run", "--simulate", "l4", "--protect")
    user.assert_unharmed()
    assert "replaces your files" in user(lacking, "run", "--simulate", "l4", "--no-protect", status=None).stderr
    assert (user.project / "overwritten").read_text() == "new"


@pytest.mark.parametrize("flag", ["--protect", "--no-protect", "--network", "--weights"])
def test_a_flag_for_simulated_runs_is_refused_on_a_real_machine(gpualloc, flag):
    assert f"{flag} needs a simulated machine" in gpualloc("run", flag, "--", "true", status=2).stderr


@both_methods
def test_one_line_counts_the_files_that_were_thrown_away(user, lacking):
    # Neither a file that is only listed, nor one that is gone again, nor one that is opened and not written, counts.
    script = "mkdir out; echo > out/a; echo > overwritten; echo > gone; rm gone; : >> appended; ls -R > /dev/null"
    last_line = user.run(lacking, "sh", "-c", script).stderr.splitlines()[-1]
    assert "2 files that the program wrote were thrown away (out/a, overwritten); --no-protect" in last_line
    assert "that the program wrote" not in user.run(lacking, "cat", "appended").stderr


@both_methods
def test_a_protected_program_has_its_caches_its_temporary_folder_and_its_output(user, lacking):
    cache = user.gpualloc.env["HF_HOME"] = user.home / "latest"
    script = 'cd "$HF_HOME/deep" && echo er > more && cat weights more > "$TMPDIR/x" && cat "$TMPDIR/x" > /dev/stdout'
    with open(user.home.parent / "log", "w") as log:
        os.fchmod(log.fileno(), 0o666)
        user.run(lacking, "sh", "-c", script, stdout=log)
    assert Path(log.name).read_text() == "older\n" and not (cache / "deep" / "more").exists()
    user.assert_unharmed()


@both_methods
def test_shared_memory_works_and_its_files_are_protected(user, lacking):
    script = """import multiprocessing as mp, sys
open(sys.argv[1], "w").write("junk")
with mp.get_context("fork").Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))"""
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as file:
        os.chown(file.name, user.home.stat().st_uid, user.home.stat().st_gid)
        assert user.run(lacking, user.python, "-c", script, file.name).stdout == "[1, 2]\n"
        assert file.read() == ""


def test_with_landlock_alone_a_socket_fits_in_the_temporary_folder_however_long_the_users_is(user):
    long = user.temporary / ("x" * 100)
    long.mkdir()
    os.chown(long, user.temporary.stat().st_uid, -1)
    # As a data loader's workers do.
    script = """import multiprocessing.connection, os, socket
multiprocessing.connection.Listener().close()
socket.socket(socket.AF_UNIX).bind(os.environ["TMPDIR"] + "/" + "y" * 64)
print(os.environ["TMPDIR"], os.path.realpath(os.environ["TMPDIR"]))"""
    given, real = map(Path, user.run(LANDLOCK, user.python, "-c", script, env={"TMPDIR": str(long)}).stdout.split())
    assert not given.parents[1].exists() and not real.parent.exists()
    long.rmdir()
    user.assert_unharmed()


def test_with_landlock_alone_what_cannot_be_served_is_named_with_the_way_out(user):
    script = "import socket; socket.socket(socket.AF_UNIX).bind('logs/server.sock')"
    said = user.run(LANDLOCK, user.python, "-c", script, status=1).stderr
    assert f"cannot make the socket {user.project}/logs/server.sock" in said and "$TMPDIR, or use --no-protect" in said
    user.assert_unharmed()


@both_methods
def test_what_the_user_may_not_write_is_refused_as_it_would_be(user, lacking):
    for name, mode in ("appended", 0o444), ("latest", 0o555):
        (user.project / name).chmod(mode)
    done = user.run(lacking, "sh", "-c", "echo >> appended; mkdir latest/new", status=1)
    assert done.stderr.count("Permission denied") == 2
    (user.project / "latest").chmod(0o755)
