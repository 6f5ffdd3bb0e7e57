# Sourced by the other scripts: enters the checkout, and puts the pinned Python tools on PATH.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
for needed in cargo python3 cc flock; do
    command -v "$needed" >/dev/null || { echo "$needed is not installed, and this script needs it" >&2; exit 1; }
done
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "this script needs Python 3.11 or later")'

cache="${XDG_CACHE_HOME:-$HOME/.cache}/gpualloc-dev"
tools="$cache/tools-$( (python3 -VV; cat tests/requirements/tools.txt) | sha256sum | cut -c1-10)"
if [ ! -e "$tools/.ready" ]; then
    mkdir -p "$cache"
    (
        # Two scripts that made the environment at once would clear each other's files.
        flock 9
        [ -e "$tools/.ready" ] && exit
        echo "Fetching the Python tools into $tools" >&2
        python3 -m venv --clear "$tools" &&
            "$tools/bin/pip" install --disable-pip-version-check --requirement tests/requirements/tools.txt >&2 &&
            touch "$tools/.ready"
    ) 9>"$tools.lock"
fi
export PATH="$tools/bin:$PATH"
export GPUALLOC_EMBEDDED_TARGET_DIR="$PWD/target/libraries"
