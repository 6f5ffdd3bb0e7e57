"""What it takes to build for aarch64 and to run it under QEMU, on x86-64 Debian.

`python -m harness.aarch64 rust` prints the folder of a Rust for that target. `... test ARGUMENTS` runs pytest against
the newest wheel in dist/.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from harness import conda
from harness.cache import ROOT, cached

# It has pointer authentication and BTI. The cipher that is quick to emulate signs pointers just as well.
PROCESSOR = "max,pauth-impdef=on,sve=off,sme=off"
ELF_HEADER = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
ELF_MASK = r"\xff" * 7 + r"\x00" * 9 + r"\xfe\xff\xff\xff"
MISSING_CALL = Path(__file__).with_name("process_vm_readv.c")
PACKAGES = ["python3", "libstdc++6", "libgomp1", "coreutils", "dash"]
# PyTorch reads these as it loads, and QEMU would show it the host's. They describe a Neoverse N1.
PROCESSOR_FILES = {
    "proc/cpuinfo": "".join(
        f"processor\t: {number}\nFeatures\t: fp asimd atomics\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
        "CPU variant\t: 0x3\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n"
        for number in range(os.cpu_count())
    ),
    "sys/devices/system/cpu/cpu0/regs/identification/midr_el1": "0x00000000413fd0c1\n",
}


def rust():
    return conda.prefix("rust-aarch64", "rust=1.94.0", "rust-std-aarch64-unknown-linux-gnu=1.94.0") / "bin"


def run(*words):
    subprocess.run(list(map(str, words)), check=True, stdout=sys.stderr, timeout=1800)


def root():
    """Debian's arm64 packages, unpacked with no change to this machine's own lists, and PyTorch."""
    pins = ROOT / "tests" / "requirements" / "torch.txt"

    def make(folder):
        state = folder / "apt"
        (state / "lists" / "partial").mkdir(parents=True)
        (state / "archives" / "partial").mkdir(parents=True)
        (state / "status").touch()
        options = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "APT::Sandbox::User": "root"}
        options |= {"Dir::State": state, "Dir::State::status": state / "status", "Dir::Cache": state}
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
        run(*apt, "update")
        run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *PACKAGES)
        for package in (state / "archives").glob("*.deb"):
            run("dpkg", "--extract", package, folder)
        for name, text in PROCESSOR_FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        version = (folder / "usr" / "bin" / "python3").resolve().name
        packages = folder / "usr" / "lib" / version / "dist-packages"
        platform = "--python-platform", "aarch64-manylinux_2_28", "--python-version", version.removeprefix("python")
        run(sys.executable, "-m", "uv", "pip", "install", "--no-deps", *platform, "--target", packages, "-r", pins)
        if version == f"python3.{sys.version_info.minor}":
            # Compiling it under the emulator would take minutes.
            subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", folder / "usr" / "lib" / version])

    return cached("root-aarch64", repr([PACKAGES, PROCESSOR_FILES]) + pins.read_text(), make)


def test(arguments):
    """pytest itself runs natively. What it compiles and starts is aarch64, which the kernel hands to QEMU."""
    emulated = root()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        wheel = zipfile.ZipFile(max((ROOT / "dist").glob("*_aarch64.whl"), key=os.path.getmtime))
        (binary,) = (name for name in wheel.namelist() if name.endswith("/scripts/gpualloc"))
        (folder / "gpualloc").write_bytes(wheel.read(binary))
        (folder / "gpualloc").chmod(0o755)
        for name in "gcc", "g++":
            (folder / name).symlink_to(shutil.which(f"aarch64-linux-gnu-{name}"))
        for name in "usr/bin/env", "usr/bin/printenv", "bin/sh", "bin/cat", "bin/echo", "bin/true":
            (folder / Path(name).name).symlink_to(emulated / name)
        run(folder / "gcc", "-shared", "-fPIC", MISSING_CALL, "-o", folder / "missing_call.so")
        env = {
            "GPUALLOC_TEST_PRELOAD": str(folder / "missing_call.so"),
            "PATH": f"{folder}:{os.environ['PATH']}",
            "QEMU_LD_PREFIX": str(emulated),
            "QEMU_CPU": os.environ.get("QEMU_CPU", PROCESSOR),
            "GPUALLOC_TEST_BINARY": str(folder / "gpualloc"),
            "GPUALLOC_TEST_TORCH": str(emulated / "usr" / "bin" / "python3"),
        }
        rule = f":aarch64:M::{ELF_HEADER}:{ELF_MASK}:{shutil.which('qemu-aarch64-static')}:F"
        # In a user namespace the rule is private, and goes with it.
        script = 'mount -t binfmt_misc none "$0" && printf %s "$1" > "$0/register" && shift && exec "$@"'
        private = "unshare", "--map-root-user", "--mount", "/bin/sh", "-c", script, "/proc/sys/fs/binfmt_misc", rule
        return subprocess.run([*private, "pytest", *arguments], env=os.environ | env).returncode


if __name__ == "__main__":
    if sys.argv[1] == "rust":
        print(rust())
    else:
        sys.exit(test(sys.argv[2:]))
