"""The part of the simulator that runs inside a Python program. Most of it waits until that imports a framework."""

from __future__ import annotations

import os
import sys

# Every Python process of a simulated run imports this, so it loads no module that Python has not loaded already.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any


class AfterImport:
    """A finder that finds nothing itself, and calls an action on a module as soon as that has run."""

    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.actions or self not in sys.meta_path:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self.follow(name, spec.loader)
        return spec

    def follow(self, name: str, loader: Any) -> None:
        run = loader.exec_module

        def exec_module(module: Any) -> None:
            run(module)
            if module.__name__ == name:
                self.actions[name](module)

        loader.exec_module = exec_module


def on_torch(torch: Any) -> None:
    def on_cuda() -> None:
        from gpualloc_sim import driver, reads

        reads.start()
        try:
            if os.environ.get("GPUALLOC_SIM_VALUES") != "0":
                from gpualloc_sim import values

                values.start()
        # The program must run on a version of PyTorch that lacks something here, and the report then says so.
        except Exception as error:
            driver.note(f"no-values PyTorch {torch.__version__}: {error}".encode(errors="replace"))

    if hasattr(getattr(torch, "cuda", None), "_lazy_call"):
        torch.cuda._lazy_call(on_cuda)


def later(file: str, name: str) -> Callable[[Any], None]:
    """A function of this package, whose file is imported only when it is needed."""

    def action(module: Any) -> None:
        getattr(__import__(f"{__name__}.{file}", fromlist=[name]), name)(module)

    return action


def tell_stack_on(signal: int) -> None:
    """This is how `gpualloc fit` learns where a program hangs."""
    import faulthandler

    try:
        path = os.path.join(os.environ["GPUALLOC_SIM_MACHINE"], "stacks")
        faulthandler.register(signal, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
    except OSError:
        return


def start() -> None:
    if any(isinstance(finder, AfterImport) for finder in sys.meta_path):
        return
    if "GPUALLOC_SIM_STACK_SIGNAL" in os.environ and "GPUALLOC_SIM_MACHINE" in os.environ:
        tell_stack_on(int(os.environ["GPUALLOC_SIM_STACK_SIGNAL"]))
    actions: dict[str, Callable[[Any], None]] = {
        "torch": on_torch,
        "torch._inductor.fx_passes.pad_mm": later("compiler", "always_pad"),
        "torch._inductor.codecache": later("compiler", "note_tuning"),
        "vllm.v1.worker.gpu_worker": later("vllm_worker", "add_estimates"),
        "vllm.v1.worker.gpu.model_runner": later("vllm_worker", "count_samples"),
        "vllm.vllm_flash_attn.flash_attn_interface": later("vllm_worker", "hide_flash_attention_4"),
    }
    if "GPUALLOC_SIM_SCRATCH" in os.environ:
        if "GPUALLOC_PROTECTED" not in os.environ:
            from gpualloc_sim import caches

            caches.keep_in_scratch()
        if "GPUALLOC_SIM_WEIGHTS" not in os.environ:
            actions["huggingface_hub.file_download"] = later("weights", "on_file_download")
            actions["huggingface_hub._snapshot_download"] = later("weights", "on_snapshot_download")
    if "GPUALLOC_SIM_SUCCESSES" in os.environ:
        actions["torch.optim.optimizer"] = later("steps", "watch_optimizers")
        actions["vllm.engine.arg_utils"] = later("vllm_engine", "watch_arguments")
        actions["vllm.v1.worker.worker_base"] = later("vllm_engine", "watch_worker")
        actions["vllm.v1.engine.core"] = later("vllm_engine", "watch_core")
        actions["vllm.v1.engine.async_llm"] = later("vllm_engine", "watch_server")
    if "GPUALLOC_SIM_WHOLE_JOB" in os.environ:
        actions["torch.utils.data.dataloader"] = later("loaders", "watch")
        actions["transformers.trainer"] = later("trainers", "shorten_transformers")
        for package in "lightning.pytorch", "pytorch_lightning":
            actions[f"{package}.loops.training_epoch_loop"] = later("trainers", "shorten_lightning")
    if "GPUALLOC_SIM_WORLD" in os.environ:
        # Scripts read these, but nothing listens there.
        os.environ["MASTER_ADDR"] = "127.0.0.1"
        os.environ.setdefault("MASTER_PORT", "29500")
        actions["torch.distributed.rendezvous"] = later("world", "keep_store_in_process")
        actions["torch.distributed.distributed_c10d"] = later("world", "mirror_process_groups")
        actions["torch.distributed.checkpoint.default_planner"] = later("world", "accept_partial_checkpoints")
    sys.meta_path.insert(0, AfterImport(actions))
    if offer := os.environ.pop("GPUALLOC_SIM_SHARED_START", None):
        later("shared_start", "start")(offer)
