"""The simulator has every public function of the libraries that it stands in for, and names those that it refuses."""

import pytest
from harness import nvidia, programs, symbols
from harness.binary import MIB


@pytest.mark.parametrize("library", [*nvidia.STANDS_IN_FOR, nvidia.NVML])
def test_every_public_function_of_nvidias_is_there(library):
    public = nvidia.public_functions(library)
    assert len(public) > 50
    assert public - symbols.exports(programs.simulated_libraries() / library) == set()


def test_a_refused_call_is_named_also_if_the_program_goes_on_without_the_gpu(gpualloc):
    run = gpualloc.run(programs.build("simulate/falls_back.c", runtime=True), "array")
    assert not run.printed["on_gpu"]
    assert "the simulator lacks a function that the program called (cudaMallocArray)" in run.stderr


@pytest.mark.parametrize("cuda", [12, 13])
def test_a_program_whose_own_search_path_leads_to_nvidias_runtime_gets_ours(gpualloc, cuda):
    folder = programs.headers(cuda).parent / "lib"
    flags = "-L", folder, f"-l:libcudart.so.{cuda}", f"-Wl,--disable-new-dtags,-rpath,{folder}"
    run = gpualloc.run(programs.build("simulate/falls_back.c", *flags, cuda=cuda))
    assert run.printed["on_gpu"] and run.usage()["layers"]["driver"]["peak_bytes"] == MIB
    assert "libcudart" not in run.printed["preloaded"] and "doubt" not in run.stderr
