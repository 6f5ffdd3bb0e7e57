import functools

import pytest
from lab import Lab


@pytest.fixture
def machine(gpualloc):
    """Makes a `Lab` of the given shape."""
    return functools.partial(Lab, gpualloc)
