#!/bin/sh
# kit.sh PREFIX ARCHIVE: pack an installation, the libraries that it needs and the CUDA tests, for a machine with a GPU.
set -eu
source=$(cd "$(dirname "$0")/../.." && pwd)
kit=$(mktemp -d)/tcgd-gpu-kit
trap 'rm -rf "$(dirname "$kit")"' EXIT
mkdir "$kit"
cp -a "$1" "$kit/prefix"
(cd "$source" && cp -a --parents pyproject.toml kernels runtime/cuda/*.h runtime/base/*.h tests/system tests/bench tests/gpu "$kit")
find "$kit" -name __pycache__ -prune -exec rm -rf {} +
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
ln -s tests/gpu/check.sh "$kit/check.sh"
tar -C "$(dirname "$kit")" -czf "$2" tcgd-gpu-kit
size=$(($(wc -c <"$2") / 1024))
echo "$2 has $size KiB. On the other machine: tar xf $(basename "$2") && tcgd-gpu-kit/check.sh"
[ "$size" -lt $((40 * 1024)) ] || { echo "That is over the limit of 40 MiB." >&2; exit 1; }
