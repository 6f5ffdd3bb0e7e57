"""A model from the Hub loads without its weights, and leaves nothing that could pass for them."""

import json
import math

import pytest
from harness import environments, llama, programs
from harness.binary import GIB, MIB
from harness.machines import LANDLOCK, OVERLAY, simulate
from harness.stand_in_hub import File

# For each tensor, whether its first byte is the Hub's.
READS = """import sys, json, huggingface_hub as hub, safetensors.numpy
folder = hub.snapshot_download("a/b", allow_patterns="*.safetensors", **json.loads(sys.argv[1]))
tensors = safetensors.numpy.load_file(f"{folder}/model.safetensors")
print(*(tensors[name].tobytes()[0] for name in ("weight", "shape")))"""
SPARSE, WHOLE = "0 1\n", "1 1\n"
WEIGHTS = File(*llama.safetensors_header({"weight": ("F32", [2 * MIB]), "shape": ("I64", [2])}))


@pytest.fixture
def python(hub):
    hub.repositories["a/b"] = {"model.safetensors": WEIGHTS, "pytorch_model.bin": File(b"pickled")}
    hub.repositories["datasets/a/b"] = {"data.safetensors": WEIGHTS}
    return environments.python("models")


def files_in(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and "a--b" in str(path)}


EVERY_WAY = pytest.mark.parametrize(
    ("lacking", "flags"),
    [(OVERLAY, []), (LANDLOCK, []), (OVERLAY, ["--no-protect"]), (OVERLAY, ["--no-protect", "--network"])],
    ids=["overlay", "landlock", "unprotected", "unprotected and open"],
)


@EVERY_WAY
@pytest.mark.parametrize("options", ["{}", '{"cache_dir": "own"}'], ids=["usual cache", "own cache"])
def test_only_headers_and_small_integers_are_fetched_and_no_cache_gets_them(
    gpualloc, hub, python, lacking, flags, options
):
    assert simulate(gpualloc, lacking, python, "-c", READS, options, flags=flags).stdout == SPARSE
    assert hub.sent_bytes < 1000 and files_in(gpualloc.folder) == {}


@EVERY_WAY
def test_real_files_that_are_cached_are_used_and_stay_as_they_are(gpualloc, hub, python, lacking, flags):
    gpualloc("-c", READS, "{}", binary=python)
    before, hub.sent_bytes = files_in(gpualloc.folder), 0
    assert simulate(gpualloc, lacking, python, "-c", READS, "{}", flags=flags).stdout == WHOLE
    assert hub.sent_bytes == 0 and files_in(gpualloc.folder) == before


def test_the_flag_downloads_them(gpualloc, python):
    assert simulate(gpualloc, OVERLAY, python, "-c", READS, "{}", flags=["--weights"]).stdout == WHOLE


def test_a_folder_that_outlasts_the_run_gets_the_real_file(gpualloc, python):
    assert simulate(gpualloc, OVERLAY, python, "-c", READS, '{"local_dir": "model"}').stdout == SPARSE
    done = simulate(gpualloc, OVERLAY, python, "-c", READS, '{"local_dir": "model"}', flags=["--no-protect"])
    assert done.stdout == WHOLE and "downloading all of model.safetensors of a/b" in done.stderr


def test_another_format_is_downloaded_with_a_line_and_a_data_set_without_one(gpualloc, python):
    script = """from huggingface_hub import hf_hub_download as get
pickled, data = get("a/b", "pytorch_model.bin"), get("a/b", "data.safetensors", repo_type="dataset")
print(open(pickled).read(), open(data, "rb").read()[999])"""
    done = simulate(gpualloc, OVERLAY, python, "-c", script)
    (line,) = (line for line in done.stderr.splitlines() if "downloading" in line)
    assert done.stdout == "pickled 1\n" and "pytorch_model.bin of a/b" in line and "no header" in line


def loads(gpualloc, model, *flags, lacking=OVERLAY):
    command = environments.python("models"), programs.path("protection/loads.py"), model
    return json.loads(simulate(gpualloc, lacking, *command, flags=flags, machine="h100").stdout)


def test_a_model_of_the_real_hub_takes_the_same_memory_without_its_weights(gpualloc):
    gpualloc.env["HF_HOME"] = str(gpualloc.folder / "huggingface")
    sparse, whole = (loads(gpualloc, "distilbert/distilgpt2", *flags) for flags in ([], ["--weights"]))
    assert sparse["allocated_bytes"] == whole["allocated_bytes"] > 300 * MIB
    assert sparse["cache_bytes"] < 5_000_000 and whole["cache_bytes"] > 300 * MIB


def test_a_llama_of_8_billion_weights_loads_on_a_small_host(gpualloc, hub):
    hub.repositories["a/llama"] = {name: File(*file) for name, file in llama.files().items()}

    taken = loads(gpualloc, "a/llama", lacking=LANDLOCK)
    print(taken)
    assert taken["allocated_bytes"] == pytest.approx(2 * sum(map(math.prod, llama.shapes().values())), abs=MIB)
    assert taken["host_bytes"] < 1.5 * GIB and hub.sent_bytes < MIB
