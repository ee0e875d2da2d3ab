#!/usr/bin/env bash
# Find planted faults in finetune.py and decode.py, which know nothing of tcgd. It needs tcgd, gdb and python on the PATH.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
examples=$(cd "$(dirname "$0")" && pwd)
cp "$examples"/{finetune,decode}.py "$work"
cd "$work"
export TRANSFORMERS_VERBOSITY=error HF_HUB_VERBOSITY=error HF_HUB_DISABLE_PROGRESS_BARS=1

# show STATUS COMMAND...: print a command, run it and insist on its exit status.
show() {
	local expected=$1 status=0 word
	shift
	printf '$'
	for word; do
		if [[ $word == *[\ *[]* ]]; then printf " '%s'" "$word"; else printf ' %s' "$word"; fi
	done
	printf '\n'
	"$@" || status=$?
	((status == expected)) || { echo "That should have exited with $expected, not $status." >&2; exit 1; }
}

# expect BUNDLE LAYER STEP: insist that the stop blames that layer, in that step.
expect() {
	tcgd info stop "$1" --json | python -c '
import json, sys
stop = json.load(sys.stdin)
found, planted = (stop["culprit"], stop["step"]), (sys.argv[1], int(sys.argv[2]))
print("That is the layer and step of the planted fault." if found == planted else sys.exit(f"{found} is not {planted}"))
' "$2" "$3"
}

printf '\n1. Record a healthy run.\n\n'
show 0 tcgd run -ex 'record good.tcgd' -- python finetune.py

printf '\n2. Run it again with one layer slightly wrong from step 3 on.\n\n'
show 1 tcgd run -ex 'reference good.tcgd' -- python finetune.py --fault drift
expect tcgd-stop-1.tcgd transformer.h.4.mlp.act 3

debugger=gdb
cuda-gdb --version >/dev/null 2>&1 && debugger=cuda-gdb
printf '\n3. Catch a NaN under %s.\n\n' "$debugger"
show 1 "$debugger" -q -nx -batch -readnever -iex 'set auto-load off' -ex 'set print thread-events off' \
	-x "$(tcgd gdb --script)" -ex 'tcgd break nonfinite' -ex run -ex 'tcgd print' -ex 'tcgd stats' \
	-ex 'tcgd dump nan.tcgd' -ex 'tcgd quit' --args python finetune.py --fault nan
expect nan.tcgd transformer.h.4.mlp.act 2

device=()
if python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
	printf '\n4. Catch a NaN in a Llama that decodes by a CUDA graph, on the GPU.\n\n'
else
	printf '\n4. Catch a NaN in a Llama that decodes by a CUDA graph. There is no GPU, so this is SIMULATED.\n\n'
	ln -s "$examples/../../tests/sim/run" simulate
	device=(./simulate)
fi
show 1 "${device[@]}" tcgd run --no-dump -ex run -ex 'graph list' -ex 'dump graph.tcgd' -- python decode.py --fault
expect graph.tcgd model.layers.1.mlp.up_proj 5
