"""`gpualloc metrics`, judged by Prometheus's own checker."""

import http.client
import re
import shutil
import socket
import subprocess

import pytest
from harness.binary import GIB
from harness.cache import cached
from harness.processes import read_line
from harness.shared_machine import CONTEXT
from harness.system import program


@pytest.fixture(scope="module")
def promtool():
    def unpack(folder):
        # Installing the package would start a server.
        folder.mkdir()
        subprocess.run([program("apt-get"), "download", "prometheus"], cwd=folder, check=True, timeout=600)
        subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), folder], check=True, timeout=600)

    return shutil.which("promtool") or cached("prometheus", "from Debian", unpack) / "usr" / "bin" / "promtool"


def samples(text, name):
    lines = re.findall(rf"^gpualloc_{name}{{(.*)}} (\S+)$", text, re.MULTILINE)
    return [(dict(re.findall(r'(\w+)="((?:\\.|[^"\\])*)"', labels)), float(value)) for labels, value in lines]


def test_promtool_accepts_it_whatever_things_are_called(new_machine, promtool, tmp_path):
    machine = new_machine("3x16GiB")
    machine.fill(0, GIB, more=["lost@2", b'name@1 a"b\\ \xff'])
    odd = shutil.copy(machine.tenant, tmp_path / 'x"} 1\nfake{a="\\\x1b')
    machine.job(command=[odd]).take(GIB)
    text = machine("metrics").stdout
    checked = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True, timeout=120)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    commands = {labels["command"] for labels, _ in samples(text, "process_live_bytes")}
    assert commands == {"", r"x\"} 1\\nfake{a=\"\\\\u{1b}"}
    assert sorted((labels["index"], up) for labels, up in samples(text, "device_up")) == [("0", 1), ("1", 1), ("2", 0)]
    assert len(samples(text, "device_used_bytes")) == 2


def test_it_has_the_devices_and_each_layer_of_a_job_but_no_arguments(new_machine):
    machine = new_machine("1x16GiB")
    job = (
        machine.job("--need", "8G", command=[machine.tenant, "--token=hunter2"], env={"RANK": "3"})
        .take(GIB)
        .take(2 * GIB)
    )
    job.tell("free")
    new_machine("1x8GiB").job().take(GIB)
    text, (device,) = machine("metrics").stdout, machine.devices()
    card = {"uuid": device["uuid"], "index": "0", "name": device["name"]}
    for name, size in ("total", 16 * GIB), ("used", GIB + CONTEXT), ("claimed", 7 * GIB - CONTEXT):
        assert samples(text, f"device_{name}_bytes") == [(card, size)]
    process = {"uuid": device["uuid"], "pid": str(job.pid), "rank": "3", "command": "tenant"}
    driver, nvml = dict(process, layer="driver"), dict(process, layer="nvml")
    assert samples(text, "process_live_bytes") == [(driver, GIB), (nvml, GIB + CONTEXT)]
    assert (driver, 3 * GIB) in samples(text, "process_peak_bytes")
    assert "hunter2" not in text


def test_it_serves_fresh_figures_on_loopback_past_silent_and_rude_clients(new_machine):
    machine = new_machine("1x16GiB")
    server = machine.start("metrics", "--listen", ":0")
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)/metrics", read_line(server.stderr))[1])

    def fetch(path, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()

    with socket.create_connection(("127.0.0.1", port)), socket.create_connection(("127.0.0.1", port)) as rude:
        rude.sendall(b"\xff" * 20000)
        for used in GIB, 2 * GIB:
            machine.fill(used)
            status, text = fetch("/metrics?x=1")
            assert status == 200 and samples(text, "device_used_bytes")[0][1] == used
    assert [fetch("/other")[0], fetch("/metrics", "DELETE")[0], fetch("/metrics", "HEAD")] == [404, 405, (200, "")]
    (line,) = machine("metrics", "--listen", port, status=125).stderr.splitlines()
    assert f"cannot listen on 127.0.0.1:{port}" in line
