"""A benchmark still runs with today's commands, and the history takes its figures. No test here judges a speed."""

import json
import sys

from allocators import needs_peer

from harness import ROOT
from histories import add, benchmark, stored


@needs_peer
def test_the_memory_benchmark_gives_figures_that_can_be_archived(work):
    kept = work / "figures.jsonl"
    script = ROOT / "tests/bench/memory.py"
    work.execute(sys.executable, script, "20000", env={"TCGD_BENCH_FIGURES": kept}).expect("clean")
    figures = [json.loads(line) for line in kept.read_text().splitlines()]
    assert len(figures) == 8
    add(work, "a", benchmark(*figures))
    (record,) = stored(work).values()
    assert all(figure["name"].encode() in record for figure in figures)
