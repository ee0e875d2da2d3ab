"""`tcgd trace --hta` on real traces, against what HolisticTraceAnalysis computed for them."""

import json
import math
from dataclasses import dataclass
from fnmatch import fnmatch

import pytest

import hta_sections
from harness import ROOT

TRACES = ROOT.parent / "shared/traces"
MODES = {
    "": ("--hta",),
    "include_last_profiler_step": ("--hta-keep", "last-step"),
    "no_ns_rounding": ("--hta-keep", "ns"),
}

STATISTICS = {"/count", "/mean", "/std", "/min", "/25%", "/50%", "/75%"}
#: Where the values differ: the row of the table in docs/from-hta.md that says why, and the only keys that may differ.
DIFFERENCES = {
    "amd_trace/*load": ("Steps on stream 0", {"/ranks/0/events_by_iteration/1"}),
    "amd_trace/filter_counts": ("Steps on stream 0", {"/first_iteration"}),
    "amd_trace/call_graph": ("Spans of -1 us", {"/host_events_by_depth/3", "/host_events_by_depth/4"}),
    "mtia_inference_trace/kernel_types": ("Spans of -1 us", {""}),
    "*/no_ns_rounding/kernel_types": ("Kernel types without rounding", {"/sum", "/percentage"}),
    "critical_path-*/critical_path/*": ("Nodes without edges", {"/graph_nodes"}),
    "negative_queue_length_values_check/critical_path/0": ("Negative gaps", {"/negative_edges"}),
    "negative_queue_length_values_check/idle_breakdown": ("Negative gaps", {"/idle_time"}),
    "trace_diff-test/idle_breakdown": ("Negative gaps", {"/idle_time"}),
    "ns_resolution_trace/memory_bandwidth": ("Residue in bandwidth", STATISTICS),
    "trace_diff-test/memory_bandwidth": ("Residue in bandwidth", STATISTICS),
    "trace_file_list/load": ("The first event's link", {"/ranks/1/linked_events"}),
    "trace_file_list/queue_length": ("The first event's link", {"/count", "/std"}),
    "trace_file_list/counter_events": ("The first event's link", {"/Queue Length"}),
    "triton_example/call_graph": (
        "Triton's operators",
        {"/host_events_by_depth", "/max_height", "/top_by_kernel_dur_sum/height", "/top_by_kernel_dur_sum/depth"},
    ),
}


@dataclass
class Section:
    name: str
    function: str
    job: hta_sections.Job
    params: dict
    expected: dict


def sections_of(path):
    """Where there is a value from stable sorts, it stands for the plain one."""
    whole = json.loads(path.read_text())
    paths = [whole[key] for key in ("file", "control", "test") if key in whole] or whole["files"].values()
    variants = whole.get("variants", {})
    plain = whole | variants.get("stable_sort", {})
    if "points" in whole:
        plain = {"memory_timeline": {"result": {key: whole[key] for key in list(whole)[3:]}}}
    assert set(variants) <= {*MODES, "stable_sort"}
    for variant, mode in MODES.items():
        job = hta_sections.Job(TRACES / "data", [TRACES / "data" / name for name in paths], mode)
        for function, entries in (variants.get(variant, {}) if variant else plain).items():
            for place, entry in enumerate(entries if isinstance(entries, list) else [entries]):
                if isinstance(entry, dict) and "result" in entry:
                    parts = path.stem, variant, function, str(place) * isinstance(entries, list)
                    yield Section("/".join(filter(None, parts)), function, job, entry.get("params"), entry["result"])


SECTIONS = [section for path in sorted(TRACES.glob("expected/*.json")) for section in sections_of(path)]
pytestmark = pytest.mark.skipif(not SECTIONS, reason=f"there are no real traces in {TRACES}")


def mismatches(found, wanted, slack, key=""):
    """Each (key, found, wanted) that differs."""
    if isinstance(found, dict) and isinstance(wanted, dict) and found.keys() == wanted.keys():
        for name in wanted:
            yield from mismatches(found[name], wanted[name], slack, f"{key}/{name}")
    elif isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        for pair in zip(found, wanted, strict=True):
            yield from mismatches(*pair, slack, key)
    elif isinstance(found, int | float) and isinstance(wanted, int | float):
        if not math.isclose(found, wanted, rel_tol=1e-15, abs_tol=1e-6 if "pctg" in key else slack):
            yield key, found, wanted
    elif found != wanted:
        yield key, found, wanted


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.name)
def test_a_section_matches_or_its_difference_is_explained(section):
    found = getattr(hta_sections, section.function)(section.job, section.params, section.expected)
    # Without rounding, HolisticTraceAnalysis holds times in doubles.
    slack = 0.25 if "no_ns_rounding" in section.name else 1e-6
    keys = next((keys for pattern, (_, keys) in DIFFERENCES.items() if fnmatch(section.name, pattern)), set())
    assert [wrong for wrong in mismatches(found, section.expected, slack) if wrong[0] not in keys] == []


def test_each_difference_has_its_row():
    manual = (ROOT / "docs/from-hta.md").read_text()
    for pattern, (row, _) in DIFFERENCES.items():
        assert f"\n| {row} |" in manual and any(fnmatch(section.name, pattern) for section in SECTIONS)


@pytest.mark.parametrize(
    ("folder", "key", "value"),
    [
        ("amd_trace", "compute_us", 110.881),
        ("critical_path/alexnet", "span_us", 12920244),
        ("triton_example", "compute_us", 1.76),
    ],
)
def test_the_default_gives_true_values(work, folder, key, value):
    assert work.query("trace", "temporal", TRACES / "data" / folder)["ranks"][0][key] == value


def test_every_real_trace_is_valid_and_its_critical_path_is_as_long_as_the_time_that_passed(work):
    for path in sorted({section.job.files[0] for section in SECTIONS if section.function == "load"}):
        assert work.tcgd("trace", "validate", path).status == 0
        (rank,) = work.query("trace", "critical-path", path, "--limit", 1)["ranks"]
        assert rank["length_us"] == pytest.approx(rank["end_us"] - rank["start_us"], rel=1e-2), path
