"""Runs each scenario in a process of its own, forked after the slow import of a framework."""

import json
import os
import sys
import traceback


def run(scenarios, account):
    """Each prints `account(result)`, and ends at once so that what it holds is still live in the report."""
    for name in sys.argv[1:]:
        if (pid := os.fork()) == 0:
            try:
                result = scenarios[name]()
                # One write, so that the lines of torchrun's unbuffered ranks do not mix.
                print(json.dumps({"name": name, "pid": os.getpid(), **account(result)}) + "\n", end="", flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if os.waitpid(pid, 0)[1] != 0:
            sys.exit(f"{name} failed")
