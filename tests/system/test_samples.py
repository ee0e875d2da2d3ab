"""The files of tests/samples stand for those that users have stored, so every later version must read them."""

import csv
import json
import lzma
import re
import shutil

import pytest

from harness import PRELUDE, ROOT, assert_fields, columns
from histories import add

SAMPLES = ROOT / "tests/samples"
#: Each file that defines the version of a format, and that format's samples.
FORMATS = {
    "runtime/bundle/format.h": [
        f"{name}-{{}}.tcgd" for name in ("digests", "full", "graph", "memory", "points", "ranks", "stop")
    ],
    "runtime/board/layout.h": ["core-{}.xz"],
    "repl/analysis/tensor/verdict.c": ["report-{}.json"],
    "repl/analysis/tensor/findings.c": ["comparison-{}.json"],
    "repl/analysis/tensor/survey.c": ["survey-{}.json"],
    "repl/analysis/history/history.h": ["history-{}"],
    "repl/analysis/trace/path_file.c": ["critical-path-{}.json"],
    "repl/formats/cudagraph_debug/memory_bundle_write.c": ["legacy-{}.tcgd-memory"],
    "repl/formats/cudagraph_debug/tensor_bundle_write.c": ["legacy-{}.tcgd-tensor"],
    "tests/bench/run.py": ["benchmark-{}.json"],
}
VERSION = re.compile(r'(?:#define (?!TCGD_CUDA_)\w+_VERSION|"format_version"[,:]) (\d+)\b')


@pytest.fixture
def stored(work):
    shutil.copytree(SAMPLES, work.path, dirs_exist_ok=True)
    return work


def test_every_version_in_the_source_has_its_samples():
    sources = [path for folder in ("runtime", "repl") for path in (ROOT / folder).rglob("*.[ch]")]
    versions = {
        str(path.relative_to(ROOT)): VERSION.findall(path.read_text())
        for path in [*sources, *ROOT.glob("tests/bench/*.py")]
    }
    assert {path for path, found in versions.items() if found} == set(FORMATS)
    for path, names in FORMATS.items():
        for version in range(1, max(map(int, versions[path])) + 1):
            for name in names:
                assert (SAMPLES / name.format(version)).exists(), f"{path} has version {version}: see {SAMPLES}/make.py"


def test_every_sample_has_a_test():
    tests = (ROOT / "tests/system/test_samples.py").read_text()
    assert [path.name for path in SAMPLES.glob("*-[0-9]*") if f'"{path.name}' not in tests] == []


@pytest.mark.parametrize(
    ("name", "observations", "with_values", "points", "events"),
    [
        ("digests-1.tcgd", 26, 0, 0, 0),
        ("full-1.tcgd", 8, 8, 0, 0),
        ("graph-1.tcgd", 6, 1, 1, 0),
        ("memory-1.tcgd", 6, 0, 6, 9),
        ("points-1.tcgd", 2, 2, 0, 0),
        ("ranks-1.tcgd", 2, 0, 0, 0),
        ("stop-1.tcgd", 21, 3, 0, 0),
        ("legacy-1.tcgd-memory", 0, 0, 6, 9),
        ("legacy-1.tcgd-tensor", 8, 8, 0, 0),
    ],
)
def test_a_bundle_is_whole(stored, name, observations, with_values, points, events):
    answer = stored.query("verify", name)
    assert_fields(
        answer, observations=observations, with_values=with_values, points=points, events=events, complete=True
    )


def test_digests(stored):
    (trend,) = stored.query("trend", "digests-1.tcgd", "fc:out")["trends"]
    assert columns(trend["points"], "step", "value") == [(0, 4), (1, 8)]
    (stats,) = stored.query("stats", "digests-1.tcgd", "gate:out")["stats"]
    assert_fields(stats, step=1, dtype="float32", shape=[1, 2])
    assert_fields(stats, min=2, max=4, mean=3, l2=pytest.approx(20**0.5))


@pytest.mark.parametrize("name", ["digests-1.tcgd", "full-1.tcgd", "legacy-1.tcgd-tensor"])
def test_stored_fingerprints_and_sketches_are_those_of_today(stored, name):
    """A change to either would make every stored reference differ from its own program."""
    from torch import tensor

    from tcgd import Recorder

    with Recorder(stored / "today.tcgd") as recorder:
        for values in [2.0, 4.0], [3.0, 6.0]:
            with recorder.point("step"):
                recorder.observe("gate", tensor([values]))
    stored.tcgd("compare", name, "today.tcgd", "--csv", "rows.csv").expect("stopped")
    rows = [row for row in csv.DictReader((stored / "rows.csv").read_text().splitlines()) if row["probe"] == "gate:out"]
    assert [row["difference"] for row in rows] == ["none", "values"]
    assert float(rows[1]["rel_l2"]) == pytest.approx(0.5 if name == "digests-1.tcgd" else 2)


def test_a_recording_without_callers_is_a_reference_and_compares(stored):
    program = re.search(r'TRAIN = """(.*?)"""', (SAMPLES / "make.py").read_text(), re.DOTALL)[1]
    stored.write(PRELUDE, program[program.index("class Gate") :])
    stored.run("reference digests-1.tcgd", args=[1, 2]).expect("clean")
    stop = stored.run("reference digests-1.tcgd", "record today.tcgd", "break divergence", args=[1, 3]).stop
    for first in stop, stored.query("compare", "digests-1.tcgd", "today.tcgd")["first"]:
        assert_fields(first, probe="gate:out", step=1, culprit="gate", culprit_certain=True)
    first = stored.query("compare", "digests-1.tcgd", "digests-1.tcgd", "--points", "0=1")["first"]
    assert_fields(first, probe=":in", culprit="<script>", culprit_certain=False)


def test_a_released_recording_is_a_reference_for_other_names(stored):
    program = re.search(r'TRAIN = """(.*?)"""', (SAMPLES / "make.py").read_text(), re.DOTALL)[1]
    stored.write(PRELUDE, program[program.index("class Gate") :].replace(".fc", ".dense").replace(".gate", ".scale"))
    report = stored.run("reference digests-1.tcgd", args=[1, 2]).expect("clean").report
    assert ("scale:out", "gate:out") in columns(report["pairs"]["rows"], "probe", "reference_probe")
    assert_fields(stored.run("reference digests-1.tcgd", args=[1, 3]).stop, probe="scale:out", step=1, culprit="scale")


def test_points(stored):
    import tcgd

    bundle = tcgd.load(stored / "points-1.tcgd")
    assert (bundle.metadata, [point.label for point in bundle]) == ({"note": "café"}, ["before", "after"])
    assert bundle["before"]["ids"].tensor().tolist() == [1, -2, 2**40]
    half = bundle["after"]["half"]
    assert (half.dtype, str(half.tensor().tolist())) == ("bfloat16", "[[0.5], [nan]]")


def test_ranks(stored):
    assert columns(stored.query("info", "ranks", "ranks-1.tcgd")["ranks"], "rank", "state") == [
        (0, "complete"),
        (1, "complete"),
    ]
    result = stored.repl("open", "ranks-1.tcgd", commands=["rank 0", "stats gate:out", "rank 1", "stats gate:out"])
    assert [answer["stats"][0]["max"] for answer in result.answers if "stats" in answer] == [4, 2]
    shutil.rmtree(stored / "ranks-1.tcgd/rank-1")
    assert stored.query("info", "ranks", "ranks-1.tcgd")["ranks"][1]["state"] == "missing"


def assert_within(old, new, path=""):
    """Keys may have been added since, but none may have gone or changed."""
    if isinstance(old, dict):
        for key in old:
            assert key in new, f"{path}.{key} has gone"
            assert_within(old[key], new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), path
        for index, (first, second) in enumerate(zip(old, new, strict=True)):
            assert_within(first, second, f"{path}[{index}]")
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), path


def sample(name):
    return json.loads((SAMPLES / name).read_text())


@pytest.mark.parametrize("name", ["stop-1.tcgd", "core"])
def test_a_stop(stored, name):
    (stored / "core").write_bytes(lzma.decompress((stored / "core-1.xz").read_bytes()))
    result = stored.repl("open", name, commands=["print", "print gate:in", "info rules"])
    assert [answer["values"] for answer in result.answers[:2]] == [[["inf", "inf"]], [[4, 8]]]
    assert columns(result.answers[2]["rules"], "rule", "hits") == [("break nonfinite", 1)]
    assert_fields(result.stop, probe="gate:out", culprit="gate", step=1, first_index=0, bad_count=2)
    assert_within(sample("report-1.json"), result.report)


def test_a_graph(stored):
    (graph,) = stored.query("graph", "list", "graph-1.tcgd")["graphs"]
    assert_fields(graph, graph=1, replays=3, node_count=4, edge_count=3, probe_count=2)
    assert [
        node["bytes"] for node in stored.query("graph", "show", "graph-1.tcgd")["nodes"] if node["type"] == "memcpy"
    ] == [16]
    assert_fields(stored.query("info", "stop", "graph-1.tcgd"), graph=1, replay=3, bad_count=4)


@pytest.mark.parametrize("name", ["memory-1.tcgd", "legacy-1.tcgd-memory"])
def test_memory_points(stored, name):
    assert_fields(stored.query("pools", name)["pools"][0], reserved_bytes=6 << 20, requested_bytes=(3 << 20) + 32)
    (leak,) = stored.query("leaks", name)["leaks"]
    assert_fields(leak, bytes_per_step=1 << 20, site="/tmp/tcgd-samples/train.py:15")


def test_answers_keep_their_keys(stored):
    comparison = stored.query("compare", "digests-1.tcgd", "full-1.tcgd")
    assert_fields(comparison["first"], probe="gate:out", step=1, rel_l2=pytest.approx(0.5))
    assert_within(sample("comparison-1.json"), comparison)
    assert_within(sample("survey-1.json"), stored.query("report", "full-1.tcgd"))


def test_a_history(stored):
    (stored / "history-1/index.json").unlink()
    stored.tcgd("history", "render", "--history", "history-1").expect("clean")
    index = json.loads((stored / "history-1/index.json").read_text())
    assert_within(sample("history-1/index.json"), index)
    outcomes = {"benchmark": "passed", "comparison": "failed", "report": "failed"}
    assert dict(columns(index["runs"], "run_id", "outcome")) == outcomes
    for name in "benchmark-1.json", "comparison-1.json", "report-1.json":
        add(stored, name, name, history="new")
        assert json.loads((stored / f"new/records/{name}.json").read_text())["outcome"] == outcomes[name.split("-")[0]]


def test_a_critical_path(stored):
    (rank,) = stored.query("trace", "critical-path", "trace-1.json", "--restore", "critical-path-1.json")["ranks"]
    assert_fields(rank, length_us=970, path_edges=32, graph_edges=58)
    assert dict(columns(rank["bounds"], "bound", "total_us"))["communication"] == 200
