import json

import pytest
from harness import reports


@pytest.fixture
def show(gpualloc):
    """`gpualloc report` on made-up reports."""
    return lambda *made_up, flags=(), **options: gpualloc(
        "report", *reports.save(gpualloc.folder, *made_up), *flags, **options
    )


@pytest.fixture
def merged(show):
    return lambda *made_up: json.loads(show(*made_up, flags=["--json"]).stdout)
