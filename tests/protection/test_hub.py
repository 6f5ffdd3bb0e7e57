"""A simulated program reads from the Hub, and cannot write there."""

import pytest
from harness import environments
from harness.machines import OVERLAY, both_methods, simulate
from harness.stand_in_hub import TOKEN, File

READS_AND_WRITES = """import os, sys, urllib.request
from huggingface_hub import HfApi, snapshot_download
folder = snapshot_download("a/b")
print(*(open(f"{folder}/{name}").read() for name in sorted(os.listdir(folder))))
def through_proxy():
    proxy = urllib.request.build_opener(urllib.request.ProxyHandler({"http": sys.argv[1]}))
    proxy.open("http://hub.invalid/api/repos/create", data=b"junk")
for write in (
    lambda: HfApi().create_repo("a/new"),
    lambda: HfApi().upload_file(path_or_fileobj=bytes(5 << 20), path_in_repo="junk", repo_id="a/b"),
    lambda: HfApi().delete_repo("a/b"),
    lambda: HfApi(endpoint=sys.argv[1]).create_repo("a/new"),
    through_proxy,
):
    try: write()
    except Exception as error: print("refused", "--network" in str(error))
"""


@pytest.fixture
def python(hub):
    hub.repositories["a/b"] = {"config.json": File(b"{}"), "vocabulary.txt": File(b"words")}
    return environments.python("models")


def assert_only_read(hub, done):
    assert done.stdout.splitlines() == ["{} words", *["refused True"] * 3, *["refused False"] * 2]
    assert {request.method for request in hub.requests} == {"GET", "HEAD"}
    # The token goes to the Hub, and not to the host of its large files.
    files = [request for request in hub.requests if "/resolve/" in request.target]
    assert {("/storage/" in request.target, request.token) for request in files} == {(False, TOKEN), (True, "")}


@both_methods
def test_the_token_is_passed_on_for_reading_and_every_write_is_refused(gpualloc, hub, python, lacking):
    done = simulate(gpualloc, lacking, python, "-c", READS_AND_WRITES, hub.url)
    assert_only_read(hub, done)
    assert "kept from writing to 127.0.0.1" in done.stderr


def test_the_users_proxy_carries_the_reads_and_no_write(gpualloc, hub, python):
    env = {"HF_ENDPOINT": "http://hub.invalid", "http_proxy": hub.url}
    hub.url = env["HF_ENDPOINT"]
    assert_only_read(hub, simulate(gpualloc, OVERLAY, python, "-c", READS_AND_WRITES, env["http_proxy"], env=env))
    assert all(request.target.startswith("http://") for request in hub.requests)


def test_with_the_network_open_a_write_arrives(gpualloc, hub, python):
    script = "import huggingface_hub; huggingface_hub.create_repo('a/new')"
    simulate(gpualloc, OVERLAY, python, "-c", script, flags=["--network"])
    assert [request.token for request in hub.requests if request.method == "POST"] == [TOKEN]


def test_a_cached_file_serves_when_the_hub_is_down(gpualloc, hub, python):
    script = "import huggingface_hub; print(open(huggingface_hub.hf_hub_download('a/b', 'vocabulary.txt')).read())"
    gpualloc("-c", script, binary=python)
    hub.close()
    assert simulate(gpualloc, OVERLAY, python, "-c", script).stdout == "words\n"
