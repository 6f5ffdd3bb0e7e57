#!/usr/bin/env bash
# Runs examples/slurm.sbatch on a real one-node Slurm: once to its end, and once into its time limit.
#
# CI leaves it out, since the shortest time limit is a minute. It needs root, `cargo build --release`, and Debian's
# slurmctld, slurmd, slurm-client, munge and iproute2. The daemons get a network that has only loopback, and a PID
# namespace, so they end with this script.
set -euo pipefail

if [ $$ != 1 ]; then
    source "$(dirname "$0")/../../scripts/tools.sh"
    for needed in slurmctld slurmd sbatch munged ip; do
        command -v "$needed" >/dev/null || { echo "$needed is not installed, and this script needs it" >&2; exit 1; }
    done
    python="$(PYTHONPATH=tests python -m harness.environments torch)"
    work="$(mktemp -d)"
    trap 'rm -rf "$work"' EXIT
    unshare --net --uts --pid --fork --kill-child --mount-proc bash tests/clusters/slurm.sh "$work" "$python"
    exit
fi

checkout="$PWD" work="$1" python="$2"
binary="$(realpath "${GPUALLOC_TEST_BINARY:-target/release/gpualloc}")"
cd "$work"
chmod 755 .
trap 'status=$?; [ $status = 0 ] || tail -n 20 ./*.log ./*.out >&2' EXIT

eventually() {
    local deadline=$((SECONDS + 300))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || { echo "gave up waiting for: $*" >&2; exit 1; }
        sleep 1
    done
}
node_is_idle() { [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ]; }
queue_is_empty() { [ -z "$(squeue --noheader)" ]; }

ip link set lo up
# Slurm looks names up only for a family that has an address other than 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost
mkdir bin controller node
export SLURM_CONF="$work/slurm.conf" GPUALLOC_DIR="$work/state" PATH="$work/bin:$PATH"
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/controller
SlurmdSpoolDir=$work/node
SlurmctldPidFile=$work/controller.pid
SlurmdPidFile=$work/node.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=localhost CPUs=2
PartitionName=all Nodes=localhost Default=YES
END
# The recipe stays as users get it, and its `gpualloc run` gets simulated GPUs.
cat >bin/gpualloc <<END
#!/usr/bin/env bash
[ "\$1" = run ] && set -- run --simulate 2x16GiB "\${@:2}"
exec "$binary" "\$@"
END
chmod +x bin/gpualloc

(umask 077 && head -c 128 /dev/urandom >munge.key)
munged --foreground --socket "$work/munge.socket" --key-file "$work/munge.key" --pid-file "$work/munge.pid" \
    --seed-file "$work/munge.seed" >munge.log 2>&1 &
eventually test -S munge.socket
slurmctld -D >controller.log 2>&1 &
slurmd -D >node.log 2>&1 &
eventually node_is_idle
sinfo --version

# Runs the recipe, and checks Slurm's verdict, and each rank's report against what that rank printed.
check() {
    local state="$1" exit="$2" job
    job="$(sbatch --parsable --time="$3" "$checkout/examples/slurm.sbatch" "$python" "$checkout/examples/ranks.py" "${@:4}")"
    eventually queue_is_empty
    cat "slurm-$job.out"
    scontrol show job "$job" | grep -o "JobState=$state"
    gpualloc report --json "run-$job-localhost-0.json" "run-$job-localhost-1.json" >job.json
    "$python" - "slurm-$job.out" "$exit" <<'END'
import json, re, sys

printed = re.findall(r"rank (\d+) max_memory_allocated: (\d+)", open(sys.argv[1]).read())
report = json.load(open("job.json"))
reported = {each["rank"]: each["devices"][0]["layers"]["torch"]["peak_bytes"] for each in report["processes"]}
assert len(printed) == 2 and reported == {int(rank): int(size) for rank, size in printed}, (printed, reported)
assert report["complete"] and report["exit"] == json.loads(sys.argv[2]), report["exit"]
END
}
check COMPLETED '{"code": 0, "signal": null}' 5
check TIMEOUT '{"code": null, "signal": 15}' 1 --hold 600
echo "Both jobs left the right reports."
