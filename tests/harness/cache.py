"""The folder outside the checkout where downloads are kept between runs."""

import fcntl
import hashlib
import os
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpualloc-dev"


def cached(name, recipe, make, within=CACHE):
    """The folder that `make(folder)` filled, made once for each `recipe` even when tests run in parallel."""
    folder = within / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:10]}"
    within.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / ".ready").touch()
    return folder
