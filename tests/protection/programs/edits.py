"""Changes the files of each folder in $FOLDERS in every usual way, and prints which changes failed."""

import ctypes
import json
import mmap
import os
import shutil
import sys
import tempfile
from pathlib import Path


def overwrite(folder):
    (folder / "overwritten").write_text("new")
    assert (folder / "overwritten").read_text() == "new"


def append(folder):
    with open(folder / "appended", "a") as file:
        file.write("er")
    assert (folder / "appended").read_text() == "older"


def truncate(folder):
    os.truncate(folder / "truncated", 1)
    assert (folder / "truncated").read_text() == "o"


def write_through_a_map(folder):
    with open(folder / "mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:3] = b"new"
    assert (folder / "mapped").read_text() == "new"


def rename(folder):
    os.rename(folder / "renamed", folder / "moved")
    assert (folder / "moved").read_text() == "old" and not (folder / "renamed").exists()


def replace_from_the_temporary_folder(folder):
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write("new")
    os.replace(file.name, folder / "replaced")
    assert (folder / "replaced").read_text() == "new"


def rename_a_folder(folder):
    os.rename(folder / "latest", folder / "previous")
    assert (folder / "previous" / "deep" / "weights").read_text() == "old" and not (folder / "latest").exists()


def delete(folder):
    os.unlink(folder / "deleted")
    shutil.rmtree(folder / "logs")
    assert not (folder / "deleted").exists() and not (folder / "logs").exists()


def create(folder):
    (folder / "out").mkdir()
    (folder / "out" / "link").symlink_to(folder / "overwritten")


def failures(folders):
    edits = overwrite, append, truncate, write_through_a_map, rename, replace_from_the_temporary_folder
    for folder in folders:
        for edit in *edits, rename_a_folder, delete, create:
            try:
                edit(Path(folder))
            except OSError as error:
                yield f"{edit.__name__}: {error}"


# No argument names the folders, as when a path is written into a script.
failed = list(failures(json.loads(os.environ["FOLDERS"])))
print(json.dumps(failed), flush=True)
assert ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1 << 20)) == 0
if sys.argv[1:] == ["wait"]:
    ctypes.CDLL(None).prctl(15, b"edits-done")
    ctypes.CDLL(None).pause()
sys.exit(1 if failed else 0)
