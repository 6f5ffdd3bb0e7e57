"""JAX's pool as a cause, each time with the setting that cures it."""

import pytest
from harness import frameworks, programs

SCRIPT = programs.path("explaining/jax_failures.py")
ON_DEMAND, FRACTION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, "XLA_PYTHON_CLIENT_MEM_FRACTION"
CASES = {
    "pieces": (ON_DEMAND, "fragmentation", ["Remove XLA_PYTHON_CLIENT_PREALLOCATE=false"], {}),
    "large": ({FRACTION: "0.1"}, "limit", [f"Raise {FRACTION}"], {FRACTION: "0.5"}),
    "starves": (
        {},
        "other-library",
        ["JAX holds 3.00 GiB", "Set XLA_PYTHON_CLIENT_PREALLOCATE=false", "can fragment", f"{FRACTION}=0.07"],
        ON_DEMAND,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_cause_is_named_and_its_setting_makes_the_program_fit(gpualloc, name):
    def run(settings, status):
        library = programs.build("frameworks/second_library.c", shared=True, driver=True)
        env = {**frameworks.NO_CLOUD, "SECOND_LIBRARY": str(library), **settings}
        return gpualloc.run(frameworks.python("jax"), SCRIPT, name, machine="4GiB", env=env, status=status)

    before, cause, phrases, after = CASES[name]
    failed = run(before, status=1)
    summary = " ".join(failed.stderr.split("gpualloc: ")[-1].split())
    assert [one for one in failed.usage()["failures"] if not one["recovered"]][-1]["cause"] == cause
    assert [phrase for phrase in phrases if phrase not in summary] == [], summary
    run(after, status=0)
