#!/bin/sh
# Run the CUDA tests and the benchmark on a real GPU, with the tcgd that is on the PATH or, in a kit, beside this file.
# With arguments, run only pytest, and give them to it.
set -eu
cd "$(dirname "$(realpath "$0")")/../.."
[ ! -d prefix ] || export PATH="$PWD/prefix/bin:$PATH" PYTHONPATH="$PWD/prefix/lib/tcgd"
export TCGD_TEST_GPU=1
python=$(command -v python || command -v python3)
workers=
if "$python" -c 'import xdist' 2>/dev/null; then
	workers="-n $((($(nproc) + 1) / 2)) --dist loadscope"
fi

tcgd doctor || [ $# -gt 0 ]
# shellcheck disable=SC2086 # it is two options, or none
"$python" -m pytest -o addopts=-rsfE $workers "$@" tests/system/test_cuda_*.py
mkdir -p build
[ $# -gt 0 ] || "$python" tests/bench/run.py cuda --json build/gpu-bench.json
