import json

import pytest
from harness import environments, programs, system


@pytest.fixture
def scenarios(gpualloc):
    """Runs a program's scenarios. Each gives its result, with its process's doubts by code."""

    def run(environment, program, *names, env=None, **options):
        command = [environments.python(environment), programs.path(f"simulate/{program}"), *names]
        done = gpualloc.run(*command, env={"HF_HUB_OFFLINE": "1", **(env or {})}, **options)
        doubts = {process["pid"]: process.get("doubts", []) for process in done.report["processes"]}
        accounts = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')]
        results = {account["name"]: account["result"] for account in accounts}
        by_code = {each["name"]: {d["code"]: d["message"] for d in doubts.get(each["pid"], [])} for each in accounts}
        return results, by_code, done

    return run


@pytest.fixture
def torchrun():
    def command(environment, program, *arguments):
        launcher = [environments.python(environment), "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
        return [
            *system.only_loopback(),
            *launcher,
            "--nproc-per-node=2",
            programs.path(f"simulate/{program}"),
            *arguments,
        ]

    return command
