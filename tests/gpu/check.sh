#!/bin/sh
# Run check.py with the tcgd that is on the PATH or, in a kit, with the kit's own tcgd and Python packages.
set -eu
root=$(realpath "$(dirname "$(realpath "$0")")/../..")
if [ -d "$root/prefix" ]; then
	export PATH="$root/prefix/bin:$PATH:/usr/local/cuda/bin" PYTHONPATH="$root/prefix/lib/tcgd:$root/packages"
fi
exec "$(command -v python || command -v python3)" "$root/tests/gpu/check.py" "$@"
