"""Which GPUs a choice gets: `gpualloc pick`, and `gpualloc run` with the same flags."""

import json

import pytest
from harness.binary import GIB, MIB


@pytest.fixture
def machine(new_machine):
    machine = new_machine("4x16GiB")
    machine.fill(8 * GIB, 2 * GIB, 12 * GIB, 5 * GIB)
    return machine


def test_greedy_takes_the_most_free_and_prints_uuids(machine):
    uuids = [device["uuid"] for device in machine.devices()]
    assert machine("pick").stdout == uuids[1] + "\n"
    assert machine("pick", "--gpus", "3").stdout == f"{uuids[1]},{uuids[3]},{uuids[0]}\n"
    assert machine.queue()["holders"] == []


def test_a_need_is_a_size_or_a_share_of_the_card(machine):
    assert machine.pick("--gpus", "2", "--need", "11G") == machine.pick("--gpus", "2", "--need", "68.75%") == "1,3"
    assert "GPU 3, has 11.0 GiB free" in machine.refusal("--gpus", "2", "--need", "75%")


def test_max_used_falls_back_to_the_least_used_unless_it_may_wait(machine):
    assert machine.pick("--max-used", "1G", "--strategy", "random", "--gpus", "2") == "1,3"
    assert {machine.pick("--max-used", "2G", "--strategy", "random") for _ in range(10)} == {"1"}
    assert "in vain" in machine.refusal("--max-used", "1G", "--wait=0.1s")
    waiter = machine.waiter("--max-used", "1G")
    machine.fill(8 * GIB, 2 * GIB, GIB, 5 * GIB)
    assert waiter.started().visible == "2"


def test_random_spreads_over_the_cards_that_fit(machine):
    machine.fill(0, 0, 12 * GIB, 0)
    assert {machine.pick("--strategy", "random", "--need", "5G") for _ in range(60)} == {"0", "1", "3"}


@pytest.mark.parametrize(
    ("flags", "reason"), [("--gpus 5", "the machine has 4"), ("--need 17G", "the largest has 16.0 GiB")]
)
def test_a_request_that_no_card_could_ever_meet_fails_without_waiting(machine, flags, reason):
    done = machine("run", "--wait", *flags.split(), "--", "echo", "ran", status=124)
    assert reason in done.stderr and "waiting" not in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("flags", "advice"),
    [("--need 8000", "8000MiB"), ("--need 120%", "100%"), ("--wait=5", "5s"), ("--wait 10m", "--wait=10m")],
)
def test_wrong_flags_are_refused_with_advice(machine, flags, advice):
    (line,) = machine("run", *flags.split(), "--", "true", status=2).stderr.splitlines()
    assert advice in line


def test_run_sets_indexes_and_their_order_only_when_it_chooses(machine):
    machine.fill(8 * GIB, 2 * GIB, 12 * GIB, 5 * GIB, more=["reversed"])
    plain, chooser = machine.job(), machine.job("--gpus", "2")
    assert (plain.visible, plain.order) == ("unset", "unset")
    assert (chooser.visible, chooser.order) == ("1,3", "PCI_BUS_ID")
    assert chooser.take(MIB).is_on(machine.devices()[1])


@pytest.mark.parametrize(
    ("mask", "order", "allowed"),
    [("1,0", None, [3, 2]), ("1,0", "PCI_BUS_ID", [1, 0]), ("{2}", None, [2]), ("{2:.12},{0}", None, [0, 2])],
)
def test_a_choice_stays_inside_the_inherited_mask_when_cuda_counts_backwards(machine, mask, order, allowed):
    machine.fill(8 * GIB, 2 * GIB, 12 * GIB, 5 * GIB, more=["reversed"])
    devices = machine.devices()
    env = {"CUDA_VISIBLE_DEVICES": mask.format(*(at["uuid"] for at in devices))}
    env.update({"CUDA_DEVICE_ORDER": order} if order else {})
    assert machine.pick("--gpus", len(allowed), env=env) == ",".join(map(str, allowed))
    assert f"CUDA_VISIBLE_DEVICES allows {len(allowed)}" in machine.refusal("--gpus", len(allowed) + 1, env=env)
    ordinal = int(machine("pick", "--format", "ordinal", env=env).stdout)
    (best,) = json.loads(machine("pick", "--json", env=env).stdout)["devices"]
    assert best == {"index": allowed[0], "uuid": devices[allowed[0]]["uuid"], "ordinal": ordinal}
    for job in machine.job(env=env).take(MIB, ordinal), machine.job("--gpus", "1", env=env).take(MIB):
        assert job.is_on(devices[allowed[0]])
        assert job.pid in [at["pid"] for at in machine.devices()[allowed[0]]["processes"] if at["tracked"]]


@pytest.mark.parametrize("mask", ["", "-1", "none", "7,0"])
def test_a_mask_that_hides_every_card_leaves_no_choice(machine, mask):
    assert "CUDA_VISIBLE_DEVICES allows 0" in machine.refusal("--wait", env={"CUDA_VISIBLE_DEVICES": mask})


def test_mig_slices_are_chosen_and_named_by_uuid(new_machine):
    machine = new_machine("1x16GiB")
    machine.faults("mig 4")
    slices = machine.devices()[1:]
    env = {"CUDA_VISIBLE_DEVICES": f"{slices[3]['uuid']},{slices[1]['uuid']}"}
    for device in slices[3], slices[1]:
        job = machine.job("--need", "3G", env=env).take(MIB)
        assert job.visible == device["uuid"] and job.is_on(device)
    machine.refusal("--need", "3G", env=env)
    assert machine.pick("--need", "3G") == slices[0]["uuid"]
