#!/bin/sh
# kit.sh PREFIX ARCHIVE [PYTHON-VERSION]: pack an installation, the CUDA tests and all that they need but PyTorch and
# NumPy, for a machine with a GPU and no network.
set -eu
source=$(cd "$(dirname "$0")/../.." && pwd)
top=$(mktemp -d)/tcgd-gpu-kit
trap 'rm -rf "$(dirname "$top")"' EXIT
kit=$top/tcgd
mkdir -p "$kit"
cp -a "$1" "$kit/prefix"
(cd "$source" && cp -a --parents pyproject.toml kernels runtime/cuda/*.h runtime/base/*.h docs/examples \
	tests/system tests/bench tests/gpu tests/sim/on_device.py "$kit")
if [ -d "$source/../shared/faults" ]; then
	mkdir "$top/shared"
	(cd "$source/../shared" && cp -RL cases check-cases faults check-faults "$top/shared")
else
	echo "../shared is missing, so the kit has none of its fault cases." >&2
fi

pip install -q --retries 10 --no-compile --only-binary :all: --python-version "${3:-3.12}" --target "$kit/packages" \
	--constraint "$source/tests/requirements.txt" pytest pytest-xdist transformers
# NumPy must be the one that the machine's PyTorch goes with, and hf_xet only downloads.
rm -rf "$kit"/packages/bin "$kit"/packages/numpy* "$kit"/packages/hf_xet*
find "$top" -name __pycache__ -prune -exec rm -rf {} +
rm -f "$kit"/prefix/lib/*.a "$kit"/prefix/lib/*.la

bundled=$kit/prefix/lib/bundled
mkdir "$bundled"
for program in "$kit"/prefix/bin/* "$(realpath "$kit/prefix/lib/libtcgd.so")"; do
	ldd "$program" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' |
		xargs -I{} cp -L {} "$bundled"
	# Unlike a run path, this kind also serves the libraries' own needs.
	# shellcheck disable=SC2016 # the loader expands it
	patchelf --force-rpath --set-rpath '$ORIGIN/../lib/bundled' "$program"
done
ln -s tcgd/tests/gpu/check.sh "$top/check.sh"
tar -C "$(dirname "$top")" -czf "$2" tcgd-gpu-kit
size=$(($(wc -c <"$2") / 1024))
echo "$2 has $size KiB. On the other machine: tar xf $(basename "$2") && tcgd-gpu-kit/check.sh --help"
[ "$size" -lt $((48 * 1024)) ] || { echo "That is over the limit of 48 MiB." >&2; exit 1; }
