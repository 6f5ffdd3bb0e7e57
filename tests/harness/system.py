"""Programs that the tests need from the system."""

import shutil

import pytest


def program(name):
    """The path of a system program. Without it the test is skipped, which CI does not allow."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")
