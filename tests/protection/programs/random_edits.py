"""random_edits.py SEED...: edits the folder named for each seed at random, and prints each result and what is left."""

import errno
import os
import random
import shutil
import stat
import sys

NAMES = "abc"
EDITS_FOR_EACH_SEED = 150


def write(path, mode, text):
    with open(path, mode) as file:
        file.write(text)


def read(path):
    with open(path) as file:
        return file.read()


def describe(path):
    found = os.lstat(path)
    if stat.S_ISDIR(found.st_mode):
        return {
            entry.name: (entry.is_symlink(), describe(entry.path)) for entry in sorted(os.scandir(path), key=os.fspath)
        }
    return os.readlink(path) if stat.S_ISLNK(found.st_mode) else (oct(found.st_mode), read(path))


def from_within(folder, act):
    """As programs do that change folder, or that hold one open."""
    top = os.getcwd()
    os.chdir(folder)
    try:
        return os.path.relpath(os.getcwd(), top), act()
    finally:
        os.chdir(top)


def by_descriptor(folder, act):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return act(descriptor)
    finally:
        os.close(descriptor)


def edit(choose):
    def path():
        return "/".join(choose.choices(NAMES, k=choose.choice([1, 1, 2, 2, 3])))

    one, other, name, text = path(), path(), choose.choice(NAMES), str(choose.randrange(1000))
    edits = {
        "write": lambda: write(one, "w", text),
        "append": lambda: write(os.path.abspath(one), "a", text),
        "write new": lambda: write(one, "x", text),
        "update": lambda: write(one, "r+", text),
        "read": lambda: read(one),
        "truncate": lambda: os.truncate(one, 1),
        "make folder": lambda: os.mkdir(one),
        "make folders": lambda: os.makedirs(one, exist_ok=True),
        "remove folder": lambda: os.rmdir(one),
        "remove tree": lambda: shutil.rmtree(one) if choose.random() < 0.3 else None,
        "remove": lambda: os.unlink(one),
        "rename": lambda: os.rename(one, other),
        "symlink": lambda: os.symlink(os.path.relpath(other, os.path.dirname(one) or ".").lstrip("./") or name, one),
        "link": lambda: os.link(one, other, follow_symlinks=False),
        "chmod": lambda: os.path.isfile(one) and os.chmod(one, choose.choice([0o600, 0o755])),
        "copy": lambda: os.path.isfile(one) and shutil.copy2(one, other),
        "list": lambda: sorted(os.listdir(one + "/")),
        "resolve": lambda: os.path.relpath(os.path.realpath(one)),
        "write within": lambda: from_within(one, lambda: write(name, "a", text)),
        "list within": lambda: from_within(one, lambda: sorted(os.listdir())),
        "remove by descriptor": lambda: by_descriptor(one, lambda folder: os.unlink(name, dir_fd=folder)),
        "chmod by descriptor": lambda: os.path.isfile(one) and by_descriptor(one, lambda file: os.chmod(file, 0o640)),
    }
    kind = choose.choice(list(edits))
    try:
        result = edits[kind]()
    except OSError as error:
        # With two things wrong in a call, it is not defined which of them is told.
        result = "error" if kind in ("rename", "link") else errno.errorcode.get(error.errno)
    return kind, one, other, result


for seed in sys.argv[1:]:
    chooser = random.Random(seed)
    os.chdir(seed)
    for _ in range(EDITS_FOR_EACH_SEED):
        print(seed, *edit(chooser))
    print(seed, describe("."))
    os.chdir("..")
