import pytest
from harness.stand_in_hub import TOKEN, Hub


@pytest.fixture
def hub(gpualloc):
    """A stand-in Hub. The test's user has a token for it, and a cache in the test's folder."""
    hub = Hub()
    gpualloc.env = {name: value for name, value in gpualloc.env.items() if not name.startswith("HF_")}
    gpualloc.env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": str(gpualloc.folder / "huggingface")}
    yield hub
    hub.close()
