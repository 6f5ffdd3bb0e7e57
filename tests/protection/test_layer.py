"""A protected program finds its files as it would find the real ones."""

import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from harness import environments, programs, system
from harness.binary import BINARY, GIB, MIB
from harness.machines import OVERLAY, both_methods, gpualloc_without, simulate

SEEDS = [str(seed) for seed in range(int(os.environ.get("GPUALLOC_TEST_EDIT_SEEDS", 50)))]
ALLOCATES = "import ctypes as c; c.CDLL('libcudart.so.13').cudaMalloc(c.byref(c.c_void_p()), c.c_size_t(512))"


def state(folder):
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def fill(folder, choose, depth=3):
    folder.mkdir()
    for name in "abc":
        kind = choose.choice(["file", "link", "nothing", *["folder"] * depth])
        if kind == "folder":
            fill(folder / name, choose, depth - 1)
        elif kind == "file":
            (folder / name).write_text(f"old {name}")
        elif kind == "link":
            (folder / name).symlink_to(choose.choice("abc"))


@both_methods
def test_random_edits_give_what_they_give_on_a_real_disk(gpualloc, lacking, project, tmp_path):
    for seed in SEEDS:
        fill(project / seed, random.Random(seed))
    before, copy = state(project), shutil.copytree(project, tmp_path / "copy", symlinks=True)
    command = [sys.executable, programs.path("protection/random_edits.py"), *SEEDS]
    expected = subprocess.run(command, cwd=copy, capture_output=True, text=True, check=True, timeout=120).stdout
    assert simulate(gpualloc, lacking, *command, cwd=project).stdout.splitlines() == expected.splitlines()
    assert state(project) == before


@both_methods
def test_the_usual_tools_work_on_new_and_old_files(gpualloc, lacking, project):
    (project / "old/a/b/c/d/e/f/g").mkdir(parents=True)
    for folder in [project / "old", *(project / "old").rglob("*")]:
        (folder / "file").write_text("old")
    (project / "main.c").write_text("int answer(void) { return 42; } int main(void) { return 0; }")
    before = state(project)
    script = f"""set -e
        mkdir -p out/new && cd out/new && cp -a ../../old copy && tar cf ../all.tar copy && rm -r ../../old copy
        tar xf ../all.tar && mv copy moved && find . -name file | wc -l && test ! -e ../../old
        gcc ../../main.c -o main && ./main && gcc -shared ../../main.c -o main.so
        printf '#!/bin/sh\\ncat "$(dirname "$0")/moved/file"; echo' > run.sh && chmod +x run.sh && ./run.sh
        mkfifo pipe && {{ echo piped > pipe & cat pipe; }}
        cd ../.. && {sys.executable} -c "if 1:
            import ctypes, sqlite3, subprocess
            open('made.py', 'w').write('value = 5'); import made
            base = sqlite3.connect('runs.db'); base.executescript('create table t(x); insert into t values (6)')
            subprocess.run(['./main'], cwd='out/new', check=True)
            print(ctypes.CDLL('out/new/main.so').answer(), made.value, *base.execute('select x from t').fetchone())"
    """
    assert simulate(gpualloc, lacking, "sh", "-c", script, cwd=project).stdout == "8\nold\npiped\n42 5 6\n"
    assert state(project) == before


@both_methods
def test_pytorch_saves_and_reloads_and_the_real_checkpoints_stay(gpualloc, lacking, project):
    for name in "model.pt", "model.safetensors", "corpus.bin":
        (project / name).write_bytes(b"\1\2")
    before = state(project)
    done = simulate(gpualloc, lacking, environments.python("models"), programs.path("protection/saves.py"), cwd=project)
    assert done.stdout == "[[0, 1], [2, 3]] [7, 2]\n" and state(project) == before


@both_methods
def test_a_cache_of_any_size_takes_new_entries_and_keeps_them_between_tries(gpualloc, lacking, project, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    for number in range(6000):
        (cache / str(number)).touch()
    script = f"""import os; {ALLOCATES}
assert os.listdir() == []
open("checkpoint", "w").close()
count = len(os.listdir(os.environ["HF_HOME"]))
os.mkdir(f"{{os.environ['HF_HOME']}}/{{count}}")
assert count == 6000, f"found {{count}}" """
    binary, *words = gpualloc_without(lacking)
    words += ["fit", "--on", "l4", "--", sys.executable, "-c", script, "{}"]
    options = dict(cwd=project, env={"HF_HOME": str(cache)}, preexec_fn=system.keep_to_one_core)
    said = gpualloc(*words, binary=binary, status=125, **options).stderr
    assert "= 1: starts in" in said and "AssertionError: found 6001" in said
    assert len(list(cache.iterdir())) == 6000


@both_methods
def test_a_large_file_that_is_only_opened_for_writing_is_copied_once_and_named(gpualloc, lacking, project):
    (project / "corpus.bin").write_bytes(bytes(64 * MIB))
    # The first try notes in a cache when its copy was made.
    script = f"""import os, sys; {ALLOCATES}
with open("corpus.bin", "r+b") as corpus:
    os.makedirs(f"cache/{{os.fstat(corpus.fileno()).st_ctime_ns}}", exist_ok=True)
    assert len(os.listdir("cache")) == 1"""
    binary, *words = gpualloc_without(lacking)
    words += ["fit", "--on", "l4", "--range", "1..8", "--", sys.executable, "-c", script, "{}"]
    said = gpualloc(*words, binary=binary, cwd=project).stderr
    assert said.count("gpualloc: l4, {} =") > 1 and said.count(f"copying {project}/corpus.bin (64.0 MiB)") == 1


@both_methods
def test_a_large_file_that_one_try_changed_is_as_it_was_in_the_next(gpualloc, lacking, project):
    (project / "corpus.bin").write_bytes(bytes(64 * MIB))
    script = f"""import mmap; {ALLOCATES}
with open("corpus.bin", "r+b") as file, mmap.mmap(file.fileno(), 0) as corpus:
    assert corpus[0] == 0
    corpus[0] = 1"""
    binary, *words = gpualloc_without(lacking)
    words += ["fit", "--on", "l4", "--range", "1..8", "--", sys.executable, "-c", script, "{}"]
    gpualloc(*words, binary=binary, cwd=project)


@both_methods
def test_a_file_that_cannot_be_copied_is_refused_at_once_and_named(gpualloc, lacking, project):
    with open(project / "corpus.bin", "wb") as corpus:
        corpus.truncate(shutil.disk_usage(project).free + 100 * GIB)
    said = simulate(gpualloc, lacking, sys.executable, "-c", "open('corpus.bin', 'r+')", cwd=project, status=1).stderr
    assert f"{project}/corpus.bin" in said and "must be copied" in said and "set TMPDIR" in said


def with_mounts(gpualloc, setup, *command, **options):
    unshare, *words = system.unshare("--map-root-user", "--mount")
    return gpualloc(*words, "sh", "-ec", f'{setup}; exec "$@"', "sh", *command, binary=unshare, **options)


@pytest.mark.parametrize("lacking", [OVERLAY, "landlock"])
def test_a_working_folder_that_refuses_overlays_can_be_written_all_the_same(gpualloc, lacking, project):
    # The kernel stacks at most two overlays, so this stands for Lustre.
    setup = """mkdir zero; echo old > zero/model; below=zero
        for level in one two; do
            mkdir $level $level-upper $level-work
            mount -t overlay overlay -o lowerdir=$below,upperdir=$level-upper,workdir=$level-work,userxattr $level
            below=$level
        done; cd two"""
    script = "mkdir out && echo new > out/model && mv out/model model && cat model"
    command = *gpualloc_without(lacking), "run", "--simulate", "l4", "--", "sh", "-c", script
    assert with_mounts(gpualloc, setup, *command, cwd=project).stdout == "new\n"
    assert list((project / "two-upper").iterdir()) == []


def test_a_containers_small_shared_memory_never_holds_the_layer(gpualloc, project):
    script = "head -c 80000000 /dev/zero > checkpoint && wc -c < checkpoint"
    command = BINARY, "run", "--simulate", "l4", "--", "sh", "-c", script
    done = with_mounts(
        gpualloc, "mount -t tmpfs -o size=64m shm /dev/shm", *command, cwd=project, env={"TMPDIR": "/dev/shm"}
    )
    assert done.stdout == "80000000\n"


@both_methods
def test_a_gpualloc_within_the_run_keeps_its_report(gpualloc, lacking, project):
    script = f'mkdir out && "$GPUALLOC_BIN" run -q -o out/inner.json -- {sys.executable} -c "{ALLOCATES}" && : > out/x'
    said = simulate(gpualloc, lacking, "sh", "-c", script, cwd=project).stderr
    assert [path.name for path in (project / "out").iterdir()] == ["inner.json"] and "1 file that" in said
    (process,) = json.loads((project / "out" / "inner.json").read_text())["processes"]
    assert process["devices"][0]["layers"]["driver"]["peak_bytes"] == 512


@both_methods
@pytest.mark.parametrize("queue", ["chosen", "usual"])
def test_a_claim_within_the_run_and_one_outside_it_see_each_other(gpualloc, lacking, queue):
    if queue == "usual":
        del gpualloc.env["GPUALLOC_QUEUE_DIR"]
    holds = "--gpus", "1", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read line"
    outside = gpualloc.start("run", "--simulate", "3x8GiB", *holds)
    cards = [outside.stdout.readline()]
    binary, *words = gpualloc_without(lacking)
    inside = gpualloc.start(*words, "run", "--simulate", "3x8GiB", "--", BINARY, "run", *holds, binary=binary)
    cards += [inside.stdout.readline(), gpualloc("pick", "--simulate", "3x8GiB", "--format", "index").stdout]
    assert [card.strip() for card in cards] == ["0", "1", "2"]
    for holder in outside, inside:
        holder.communicate("\n", timeout=60)
        assert holder.returncode == 0
