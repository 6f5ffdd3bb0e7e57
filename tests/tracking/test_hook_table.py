"""The table of hooks agrees with NVIDIA's headers, and with what the injected library exports."""

import re

import pytest
from harness import programs
from harness.symbols import base_name, driver_hooks, tool, tracker_exports
from harness.tracking import build

# A function with one of these in its name may take or give back memory, so it must be hooked or be listed below.
SUSPECT = re.compile(
    "Alloc|Free|Create|Destroy|Release|Reset|Retain|[Rr]egist|Map|Unmap|Import|Open|Close|Attach|Detach"
)
HARMLESS = {
    "queries": "MemGetAllocationGranularity MemGetAllocationPropertiesFromHandle GraphMemAllocNodeGetParams "
    "GraphMemFreeNodeGetParams",
    "memory that is another's": "ImportExternalMemory DestroyExternalMemory ExternalMemoryGetMappedBuffer "
    "ExternalMemoryGetMappedMipmappedArray IpcOpenMemHandle IpcCloseMemHandle MemImportFromShareableHandle "
    "MemPoolImportFromShareableHandle MemPoolImportPointer Graphics.*",
    "views of counted memory": "MemAddressFree MemMapArrayAsync MulticastCreate LogicalEndpoint.* TensorMap.* "
    "Tex(Ref|Object).* SurfObject.* StreamAttachMemAsync",
    "objects whose blocks are counted one by one": "MemPoolCreate GreenCtxCreate "
    "Graph(Create|Destroy|DestroyNode|ExecDestroy)",
    "objects with no memory to ask for": "(GreenCtx)?StreamCreate(WithPriority)? StreamDestroy Event(Create|Destroy) "
    "IpcOpenEventHandle (Import|Destroy)ExternalSemaphore Link(Create|Destroy) (Graph.*)?UserObject.* "
    "GraphConditionalHandleCreate CtxResetPersistingL2Cache .*egister.*(Callback|Notification)",
}
IN_A_REGISTER = re.compile(
    r"(unsigned|int|size_t|cuuint64_t|CU(device|deviceptr|context|greenCtx|stream|array|mipmappedArray|graph"
    r"|memoryPool|memPool_attribute|memGenericAllocationHandle))(_v\d)? "
)


def declarations(cuda):
    """The parameters of each variant of each function, by its base name and then by version and `_ptsz`."""
    text = (programs.headers(cuda) / "cudaTypedefs.h").read_text()
    found = {}
    for name, variant, parameters in re.findall(r"\*\s*PFN_(cu[A-Za-z0-9]+)_v(\w+)\)\((.*?)\);", text):
        found.setdefault(name, {})[variant] = parameters.split(",")
    assert len(found) > 400
    return found


@pytest.mark.parametrize("cuda", [12, 13])
def test_every_function_that_may_touch_memory_is_hooked_or_known_to_be_harmless(cuda):
    harmless = re.compile("cu({})".format("|".join(" ".join(HARMLESS.values()).split())))
    unhooked = set(declarations(cuda)) - {base_name(hook) for hook in driver_hooks()}
    assert [name for name in sorted(unhooked) if SUSPECT.search(name) and not harmless.fullmatch(name)] == []


def test_every_variant_of_a_hooked_function_is_hooked_and_fits_six_registers():
    declared = declarations(13)
    for name in {base_name(hook) for hook in driver_hooks()}:
        assert len(declared[name]) == sum(base_name(hook) == name for hook in driver_hooks()), name
        for parameters in declared[name].values():
            assert len(parameters) <= 6, name
            for parameter in parameters:
                assert "*" in parameter or IN_A_REGISTER.match(parameter.strip()), (name, parameter)


def test_the_random_operations_use_every_hook_of_the_driver():
    source = programs.path("tracking/surface.c").read_text()
    assert set(re.findall(r"\bX\((cu\w+),", source)) == driver_hooks()


@pytest.mark.parametrize("cuda", [12, 13])
def test_the_offsets_and_numbers_that_the_hooks_rely_on_are_those_of_the_headers(cuda):
    assert build("layouts", driver=False, cuda=cuda).exists()


def test_the_injected_library_needs_only_libc_and_exports_only_hooks_and_its_own_interface():
    library = programs.tracker_library()
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", tool("readelf", "--dynamic", library))
    assert "libc.so.6" in needed and set(needed) <= {"libc.so.6", "libdl.so.2", "libpthread.so.0"}
    assert not re.search(r" (cu[A-Zd]|nvml)", tool("nm", "--dynamic", "--undefined-only", library))
    frameworks = re.compile(r"_ZN?K?(3c10|2at|5torch|3tsl|3rmm|\d+THPVariable)|ggml_backend_|gpualloc_v1_")
    others = {name for name in tracker_exports() - driver_hooks() if not frameworks.match(name)}
    assert others == {"cudaMalloc", "cudaFree", "dlsym", "dlclose", "__asan_default_options", "__gmon_start__"}
