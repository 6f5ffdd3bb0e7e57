"""The examples in the manual run."""

import re

from harness import package
from harness.cache import ROOT


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))


def test_the_api_page_and_the_ci_page(gpualloc, tmp_path):
    # As one module, which saves an import of PyTorch.
    module = package.write(tmp_path / "test_pages.py", examples("api.md") + examples("ci.md"))
    command = [package.python(), "-m", "pytest", "-p", "gpualloc.pytest_plugin", module]
    run = gpualloc.run(*command, env=package.environment())
    assert "1 passed" in run.stdout
    assert {region["name"] for region in run.usage()["regions"]} == {"forward", "test_pages.py::test_forward_fits"}
