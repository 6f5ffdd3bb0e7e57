"""Runs each program that is named, such as `sound/distillation`. `NAME+fixed` gives it the argument `fixed`."""

import functools
import runpy
import sys
from pathlib import Path

import forking
import torch
import torch._dynamo


def outcome(scenario):
    name, *arguments = scenario.split("+")
    sys.argv = [str(Path(__file__).parent / f"{name}.py"), *arguments]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except torch.cuda.OutOfMemoryError:
        return {"ran_out": True}
    return {"ran_out": False}


forking.run({scenario: functools.partial(outcome, scenario) for scenario in sys.argv[1:]}, dict)
