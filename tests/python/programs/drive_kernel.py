"""Uses the tracked kernel as Jupyter does, over Unix sockets, and prints what it saw as JSON."""

import json
import sys

import nbformat
from jupyter_client import AsyncKernelManager, KernelManager
from nbclient import NotebookClient

PATIENCE_S = 240


def manager(kind=KernelManager):
    return kind(kernel_name="gpualloc", ip="127.0.0.1")


def start():
    kernel = manager()
    kernel.start_kernel()
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(PATIENCE_S)
    return kernel, client


def execute(client, code, on_print=lambda: None):
    printed = []

    def hear(message):
        if message["msg_type"] == "stream":
            printed.append(message["content"]["text"])
            if len(printed) == 1:
                on_print()

    reply = client.execute_interactive(code, output_hook=hear, timeout=PATIENCE_S, stop_on_error=False)
    return {"error": reply["content"].get("ename"), "printed": "".join(printed)}


def notebook():
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in json.load(sys.stdin)])
    kernel = manager(AsyncKernelManager)
    client = NotebookClient(book, km=kernel, allow_errors=True, timeout=PATIENCE_S, startup_timeout=PATIENCE_S)
    client.execute(cleanup_kc=True)
    return [cell.outputs for cell in book.cells]


def interrupt_and_restart():
    kernel, client = start()
    identify = "import gpualloc, os; print(os.getpid(), gpualloc.is_tracked(), 'kept' in dir())"
    endless = "%%gpualloc\nimport time\nkept = 1\nprint('waiting', flush=True)\nwhile True: time.sleep(0.05)"
    seen = {"interrupted": execute(client, endless, on_print=kernel.interrupt_kernel)}
    seen["same"] = execute(client, identify)
    for name, now in [("restarted", False), ("killed", True)]:
        kernel.restart_kernel(now=now)
        client.wait_for_ready(PATIENCE_S)
        seen[name] = execute(client, identify)
    kernel.shutdown_kernel()
    return seen


def serve():
    """Prints the kernel's PID, and waits to be killed."""
    kernel, client = start()
    print(execute(client, "import os; print(os.getpid())")["printed"], end="", flush=True)
    sys.stdin.read()
    kernel.shutdown_kernel()


print(json.dumps(globals()[sys.argv[1]]()))
