"""`gpualloc devices`, and every way in which NVML's answers are odd."""

import csv
import getpass
import io
import json

import pytest
from harness import environments, system
from harness.binary import BINARY, GIB, MIB
from harness.processes import eventually, read_line
from harness.shared_machine import CONTEXT

ENDED = 9_000_000


def rows(device):
    return sorted((process["pid"], process["used_bytes"]) for process in device["processes"])


def table_row(text, start):
    return next(line for line in text.splitlines() if line.split()[: len(start)] == start)


@pytest.mark.parametrize("command", ["devices", "top", "pick", "queue", "metrics", "run --gpus 1 -- true"])
def test_with_no_driver_each_command_says_so_in_one_line(gpualloc, tmp_path, command):
    # The loader gives up at a file that is no library, so this hides a real driver too.
    (tmp_path / "libnvidia-ml.so.1").write_text("absent")
    done = gpualloc(*command.split(), status=125, env={"LD_LIBRARY_PATH": str(tmp_path)})
    (line,) = done.stderr.splitlines()
    assert "no NVIDIA driver" in line and "--simulate" in line and done.stdout == ""


@pytest.mark.parametrize("command", ["devices", "devices --csv", "pick", "queue", "metrics"])
def test_every_output_says_that_it_is_simulated(new_machine, command):
    done = new_machine("1x16GiB")(*command.split())
    marks = ["are simulated.\n", '"true"', "are simulated (1x16GiB)", "\ngpualloc_simulated 1\n"]
    assert any(mark in done.stdout.replace("1 if the GPUs are simulated.", "") + done.stderr for mark in marks)


def test_each_process_has_its_user_its_command_and_whether_it_is_tracked(new_machine):
    machine = new_machine("2x16GiB")
    tracked, untracked = machine.job().take(GIB), machine.untracked_job().take(2 * GIB, ordinal=1)
    survey = json.loads(machine("devices", "--json").stdout)
    assert survey["simulated"] is True
    for device, job, size in zip(survey["devices"], (tracked, untracked), (GIB + CONTEXT, 2 * GIB + CONTEXT)):
        expected = dict(pid=job.pid, user=getpass.getuser(), command=str(machine.tenant), used_bytes=size)
        assert device["processes"] == [dict(expected, tracked=job is tracked)]
        assert (device["total_bytes"], device["used_bytes"], device["free_bytes"]) == (16 * GIB, size, 16 * GIB - size)
    shown = table_row(machine("devices").stdout, ["0", str(tracked.pid)])
    assert shown.split()[2:] == [getpass.getuser(), "1.25", "GiB", "tenant", "tracked"]


def test_it_agrees_with_gpustat_and_nvitop(new_machine):
    machine = new_machine("3x16GiB")
    machine.faults(f"reserved {308 * MIB}", "utilization@1 37")
    machine.job().take(GIB).take(300 * MIB, ordinal=1)
    machine.untracked_job().take(5 * GIB, ordinal=1)
    python = environments.python("monitors")
    devices = machine.devices()
    assert [len(device["processes"]) for device in devices] == [1, 2, 0]

    def ours(unit):
        return [
            [at["index"], at["uuid"], at["name"], at["total_bytes"] // unit, at["used_bytes"] // unit]
            + [
                at["utilization_percent"],
                sorted([p["pid"], p["user"], p["used_bytes"] // unit] for p in at["processes"]),
            ]
            for at in devices
        ]

    gpustat = json.loads(machine("run", "-q", "--", python, "-m", "gpustat", "--json").stdout)["gpus"]
    assert ours(MIB) == [
        [at[key] for key in ("index", "uuid", "name", "memory.total", "memory.used", "utilization.gpu")]
        + [sorted([p["pid"], p["username"], p["gpu_memory_usage"]] for p in at["processes"])]
        for at in gpustat
    ]
    nvitop = """
import json, nvitop
print(json.dumps([
    [at.index, at.uuid(), at.name(), at.memory_total(), at.memory_used(), at.gpu_utilization(),
     sorted([p.pid, p.username(), p.gpu_memory()] for p in at.processes().values())]
    for at in nvitop.Device.all()]))"""
    assert ours(1) == json.loads(machine("run", "-q", "--", python, "-c", nvitop).stdout)


def watched(watcher, condition):
    """The devices of the first reading that meets `condition`."""
    return eventually(lambda: (at := json.loads(read_line(watcher.stdout))["devices"]) and condition(at) and at)


def test_watching_keeps_the_peak_after_the_memory_is_freed(new_machine):
    machine = new_machine("1x16GiB")
    watcher = machine.start("devices", "--json", "--watch", "0.1")
    job = machine.job().take(3 * GIB)
    watched(watcher, lambda devices: devices[0]["used_bytes"] > GIB)
    job.finish()
    (device,) = watched(watcher, lambda devices: devices[0]["used_bytes"] == 0)
    assert device["peak_used_bytes"] == 3 * GIB + CONTEXT
    watcher.stdout.close()
    assert watcher.wait(timeout=60) == 0 and watcher.stderr.read() == ""


def test_a_count_ends_the_watch_and_csv_has_one_header(new_machine):
    text = new_machine("2x16GiB")("devices", "--csv", "--watch", "0.01", "--count", "3").stdout
    assert [(row["index"], row["total_bytes"]) for row in csv.DictReader(io.StringIO(text))] == [
        ("0", str(16 * GIB)),
        ("1", str(16 * GIB)),
    ] * 3


@pytest.mark.parametrize("flags", ["--watch 0", "--watch soon", "--count 0", "--json --csv"])
def test_wrong_flags_are_refused_in_one_line(new_machine, flags):
    assert len(new_machine("1x16GiB")("devices", *flags.split(), status=2).stderr.splitlines()) == 1


def test_reserved_memory_is_not_used_memory(new_machine):
    machine = new_machine("2x16GiB")
    machine.faults(f"reserved {308 * MIB}", "no-memory-v2@1")
    figures = [(at["used_bytes"], at["reserved_bytes"], at["free_bytes"]) for at in machine.devices()]
    # An old driver cannot tell the two apart.
    assert figures == [(0, 308 * MIB, 16 * GIB - 308 * MIB), (308 * MIB, None, 16 * GIB - 308 * MIB)]


@pytest.mark.parametrize("record", ["record-bytes 24", "record-bytes 32", "process-api 2", "process-api 1"])
@pytest.mark.parametrize("count", [1, 2, 300])
def test_process_records_of_every_size_give_the_right_rows(new_machine, record, count):
    machine = new_machine("1x80GiB")
    expected = [(ENDED + n, (n + 1) * MIB) for n in range(count)]
    machine.faults(record, *(f"process {pid} {size}" for pid, size in expected))
    assert rows(machine.devices()[0]) == expected


def test_a_process_list_that_grows_between_calls_is_read_whole(new_machine):
    machine = new_machine("1x80GiB")
    expected = [(ENDED + n, MIB) for n in range(200)]
    machine.faults("growing-list 4000", *(f"process {pid} {size}" for pid, size in expected))
    listed = rows(machine.devices()[0])
    newcomers = len(listed) - len(expected)
    assert newcomers >= 4000 and listed == [(5_000_000 + n, 0) for n in range(newcomers)] + expected


def test_memory_that_nvml_does_not_know_is_neither_zero_nor_free(new_machine):
    machine = new_machine("2x16GiB")
    machine.fill(GIB, 15 * GIB, more=["no-process-memory", "no-memory@0"])
    unknown, known = machine.devices()
    assert [unknown[f"{name}_bytes"] for name in ("total", "used", "free", "reserved", "peak_used")] == [None] * 5
    assert unknown["error"] is None and rows(known) == [(ENDED + 1, None)]
    text = machine("devices").stdout
    assert table_row(text, ["0", "Simulated"]).count("n/a") == 2
    assert table_row(text, ["1", str(ENDED + 1)]).count("n/a") == 2
    assert machine.pick() == machine.pick("--need", "1M") == machine.pick("--max-used", "1M") == "1"
    assert "only 1" in machine.refusal("--gpus", "2", "--need", "1M", "--wait")


def test_a_card_whose_name_is_not_utf8_is_still_shown(new_machine):
    machine = new_machine("1x16GiB")
    machine.faults(b"name \xf8\x95 GPU\x1b[2J\xc2\x9b")
    assert machine.devices()[0]["name"] == "\ufffd\ufffd GPU\x1b[2J\x9b"
    assert "\x9b" not in machine("devices", "--json").stdout
    assert "\ufffd GPU\\u{1b}[2J" in machine("devices").stdout


def test_each_of_18_nvlinks_has_its_own_rates_and_a_card_may_have_none(new_machine):
    machine = new_machine("2x16GiB")
    machine.faults("links@0 18", "links@1 0")
    linked, alone = machine.devices("--nvlink")
    assert alone["nvlink"] == [] and "nvlink" not in machine.devices()[0]
    rates = [rate for at in linked["nvlink"] for rate in (at["rx_bytes_per_s"], at["tx_bytes_per_s"])]
    assert rates == pytest.approx([factor * (link + 1) * MIB for link in range(18) for factor in (2, 1)], rel=0.01)
    assert table_row(machine("devices", "--nvlink").stdout, ["1", "none"]).count("n/a") == 2
    table = csv.DictReader(io.StringIO(machine("devices", "--nvlink", "--csv").stdout))
    assert [row["link"] for row in table] == ["", *map(str, range(18)), ""]


def test_a_lost_card_is_one_error_row_and_is_never_chosen(new_machine):
    machine = new_machine("4x16GiB")
    machine.fill(2 * GIB, 0, 3 * GIB, GIB, more=["lost@1"])
    devices = machine.devices()
    assert [at["used_bytes"] for at in devices] == [2 * GIB, None, 3 * GIB, GIB]
    assert [at["error"] is not None for at in devices] == [False, True, False, False]
    assert "GPU 1: the GPU is lost" in machine("devices").stdout
    assert machine.pick("--gpus", "3") == "3,0,2"
    assert "1 cannot be read" in machine.refusal("--gpus", "4", "--wait")
    job = machine.job("--gpus", "1").take(MIB)
    assert job.visible == devices[3]["uuid"] and job.is_on(devices[3])


def test_a_card_that_is_lost_while_watching_keeps_its_name(new_machine):
    machine = new_machine("4x16GiB")
    watcher = machine.start("devices", "--json", "--watch", "0.1")
    before = watched(watcher, bool)
    machine.faults("lost@2")
    after = watched(watcher, lambda devices: devices[2]["error"])
    assert [at["uuid"] for at in after] == [at["uuid"] for at in before]
    assert [at["used_bytes"] for at in after] == [0, 0, None, 0]


def test_pids_that_are_not_of_this_machine_have_bytes_and_no_owner(new_machine):
    machine = new_machine("1x16GiB")
    machine.fill(GIB, more=["pid-offset 5000000"])
    job = machine.job().take(2 * GIB)
    (device,) = machine.devices()
    assert rows(device) == [(job.pid + 5_000_000, 2 * GIB + CONTEXT), (ENDED, GIB)]
    assert {(at["user"], at["command"], at["tracked"]) for at in device["processes"]} == {(None, None, False)}
    assert f'pid="{job.pid}",rank="",command="tenant",layer="driver"}} {2 * GIB}\n' in machine("metrics").stdout


def test_a_list_that_has_pid_1_for_every_process_is_not_matched_with_processes(new_machine):
    machine = new_machine("1x16GiB")
    machine.fill(0, more=["pid-1"])
    for size in GIB, 2 * GIB:
        machine.job().take(size)
    (device,) = machine.devices()
    assert device["processes"] == [] and device["used_bytes"] == 3 * GIB + 2 * CONTEXT


def test_in_a_container_a_pid_that_matches_by_chance_names_nobody(new_machine):
    machine = new_machine("1x16GiB")
    unshare, *container = system.own_pids("--mount-proc")
    machine.faults(f"process 1 {GIB}")
    done = machine.gpualloc(*container, BINARY, "devices", "--json", *machine.flags, binary=unshare)
    (process,) = json.loads(done.stdout)["devices"][0]["processes"]
    assert (process["pid"], process["used_bytes"], process["user"]) == (1, GIB, None)


def test_mig_slices_follow_their_card(new_machine):
    machine = new_machine("2x16GiB")
    machine.faults("mig@0 2")
    shown = [(at["index"], at.get("mig_instance"), at["uuid"][:3], at["total_bytes"]) for at in machine.devices()]
    assert shown == [(0, None, "GPU", None), (0, 0, "MIG", 8 * GIB), (0, 1, "MIG", 8 * GIB), (1, None, "GPU", 16 * GIB)]


@pytest.mark.parametrize("name", ['=1+1";=2,\n\x1b]0;x\x07', "@SUM(1)", " -1", "+1"])
def test_a_process_name_stays_text_in_a_terminal_and_a_spreadsheet(new_machine, name):
    machine = new_machine("1x16GiB")
    machine.job(command=["bash", "-c", 'exec -a "$1" "$0"', machine.tenant, name]).take(MIB)
    assert machine.devices()[0]["processes"][0]["command"] == name
    spelled = name.replace("\n", "\\n").replace("\x1b", "\\u{1b}").replace("\x07", "\\u{7}")
    assert spelled in machine("devices").stdout
    (row,) = csv.DictReader(io.StringIO(machine("devices", "--csv").stdout))
    assert row["command"] == "'" + spelled
