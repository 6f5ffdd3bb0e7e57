"""No cache of compiled or tuned code gets anything from a simulated run, even one whose other files are real."""

import sys

import pytest
from harness import environments
from harness.machines import LANDLOCK, OVERLAY, simulate

EVERY_WAY = pytest.mark.parametrize(
    ("lacking", "flags"),
    [(OVERLAY, []), (LANDLOCK, []), (OVERLAY, ["--no-protect"])],
    ids=["overlay", "landlock", "unprotected"],
)


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@EVERY_WAY
@pytest.mark.parametrize("variable", ["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "VLLM_CACHE_ROOT"])
def test_a_cache_that_the_user_or_the_script_names_stays_empty(gpualloc, cache, lacking, flags, variable):
    writes = f"import os; open(os.environ['{variable}'] + '/tuned', 'w')"
    script = f"""set -e; touch "${variable}/tuned"
        {variable}={cache} {sys.executable} -c "{writes}"
        {sys.executable} -c "import os; os.environ['{variable}'] = '{cache}'; {writes}" """
    simulate(gpualloc, lacking, "sh", "-c", script, flags=flags, env={variable: str(cache)})
    assert list(cache.iterdir()) == []


def test_xlas_caches_stay_empty(gpualloc, cache):
    script = f"""import jax
jax.config.update("jax_compilation_cache_dir", "{cache}")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: x @ x)(jax.numpy.ones((64, 64))).block_until_ready()"""
    env = {"XLA_FLAGS": f"--xla_gpu_dump_autotune_results_to={cache}/tuned.txt"}
    simulate(gpualloc, OVERLAY, environments.python("jax"), "-c", script, flags=["--no-protect"], env=env)
    assert list(cache.iterdir()) == []
