"""Python environments, one for each fully pinned file in tests/requirements.

`python -m harness.environments NAME...` makes them and prints their interpreters.
"""

import subprocess
import sys

from harness import conda
from harness.cache import ROOT, cached

REQUIREMENTS = ROOT / "tests" / "requirements"
# The environments whose packages need a newer Python than the tests do.
NEWER_PYTHONS = {"jax-new": "3.13"}


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", *map(str, arguments)], check=True, stdout=sys.stderr, timeout=3600)


def python(name):
    """The interpreter of an environment with exactly the packages of requirements/NAME.txt.

    `NAME@3.9` is the same on that version of Python.
    """
    packages, _, version = name.partition("@")
    pins, version = REQUIREMENTS / f"{packages}.txt", version or NEWER_PYTHONS.get(name)

    def make(folder):
        print(f"Fetching the packages of {pins.name}", file=sys.stderr)
        uv("venv", "--quiet", "--python", conda.python(version) if version else sys.executable, folder)
        uv("pip", "install", "--no-deps", "--python", folder / "bin" / "python", "--requirements", pins)

    return cached(name, sys.version + pins.read_text(), make) / "bin" / "python"


def site_packages(name):
    return next(python(name).parents[1].glob("lib/python*/site-packages"))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(python(name))
