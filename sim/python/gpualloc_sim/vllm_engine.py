"""Tells `gpualloc fit` what vLLM's engine has made of a card, in lines of JSON for cli/src/fit/engine.rs."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
from collections.abc import Callable
from typing import Any

from gpualloc_sim.wrapping import around

MACHINE = os.environ["GPUALLOC_SIM_MACHINE"]
# It has no class of error for a lack of memory. Each such refusal names its share of the card, or its cache and memory.
LACK = re.compile(r"gpu.memory.utilization|cache.*memory|memory.*cache", re.IGNORECASE)
ESTIMATE = re.compile(r"maximum model length is (\d+)")


def tell(**facts: Any) -> None:
    with open(os.path.join(MACHINE, "engine"), "a") as file:
        file.write(json.dumps(facts) + "\n")


def telling_failure(run: Callable[[], Any], *_: Any) -> Any:
    try:
        return run()
    except Exception as error:
        if isinstance(error, ValueError) and LACK.search(reason := str(error).partition(" See http")[0]):
            estimate = ESTIMATE.search(reason)
            tell(refusal=f"vLLM refused to start: {reason}", likely_context=int(estimate[1]) if estimate else None)
        else:
            tell(error=f"{type(error).__name__}: {error}")
        raise


def watch_arguments(module: Any) -> None:
    @around(module.EngineArgs, "create_engine_config")
    def without_margin(run: Callable[[], Any], _arguments: Any) -> Any:
        """It takes a share of the card and leaves the rest free. A smaller card would only lower that share."""
        with contextlib.suppress(FileNotFoundError):
            os.remove(os.path.join(MACHINE, "margin"))
        config = run()
        tell(context=config.model_config.max_model_len)
        # It is only a bound for the search, which does without.
        with contextlib.suppress(Exception):
            tell(longest_context=config.model_config.get_and_verify_max_len(None))
        return config


def watch_worker(module: Any) -> None:
    around(module.WorkerWrapperBase, "init_device")(telling_failure)


def watch_core(module: Any) -> None:
    around(module.EngineCore, "__init__")(telling_failure)

    @around(module.EngineCore, "_initialize_kv_caches")
    def telling_tokens(run: Callable[[], Any], core: Any) -> Any:
        plan, config = run(), core.vllm_config
        cache, ranks = config.cache_config, config.parallel_config
        sharers = getattr(ranks, "decode_context_parallel_size", 1) * getattr(ranks, "prefill_context_parallel_size", 1)
        if plan.kv_cache_groups:
            room = cache.num_gpu_blocks // len(plan.kv_cache_groups) * cache.block_size * sharers
            # Newer versions count only what whole requests could use.
            tell(kv_cache_tokens=getattr(cache, "kv_cache_size_tokens", None) or room, likely_context=room)
        return plan


def watch_server(module: Any) -> None:
    @around(module.AsyncLLM, "__init__")
    def stopping(run: Callable[[], Any], _server: Any) -> None:
        """It goes no further, so that it never takes a request that was meant for a real server."""
        run()
        tell(is_ready=True)
        while True:
            signal.pause()
