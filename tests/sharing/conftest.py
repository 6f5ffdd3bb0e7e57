import functools

import pytest
from harness.shared_machine import SharedMachine


@pytest.fixture
def new_machine(gpualloc):
    """Makes a `SharedMachine` of the given shape."""
    return functools.partial(SharedMachine, gpualloc)
