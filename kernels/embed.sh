#!/bin/sh
# embed.sh FOLDER FILE...: print a C file that holds the text of each FILE under FOLDER, for NVRTC.
set -eu
cd "$1"
shift
echo '#include "runtime/cuda/compile.h"'
echo 'const struct tcgd_source_file tcgd_kernel_source[] = {'
for file; do
	echo "{ \"$file\", (const unsigned char[]){"
	od -An -v -tu1 "$file" | sed 's/[0-9][0-9]*/&,/g'
	echo '0 } },'
done
echo '{ 0 } };'
