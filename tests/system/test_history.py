"""`tcgd history archive` and `history render`."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import numpy as np
import pytest

from harness import ROOT, TRAIN, assert_fields, columns
from histories import REVISION, add, archive, benchmark, figure, stored

VALID = "--performance-valid"


def record(work, run_id):
    return json.loads(stored(work)[f"{run_id}.json"])


def listing(work, *reports, exit_code=0, **changes):
    """A status file that lists these reports."""
    paths = [work.write(json.dumps(report), name=f"parts/{i}.json") for i, report in enumerate(reports)]
    entries = [
        {"path": f"parts/{path.name}", "sha256": hashlib.sha256(path.read_bytes()).hexdigest()} for path in paths
    ]
    return {"phase": "bench", "exit_code": exit_code, "reports": entries} | changes


class Page(HTMLParser):
    """A rendered history."""

    def __init__(self, work):
        super().__init__()
        self.tags, self.text = [], ""
        work.tcgd("history", "render", "--history", "runs").expect("clean")
        self.index = json.loads((work / "runs/index.json").read_text())
        self.feed((work / "runs/index.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "


def test_real_verdicts_keep_the_place_but_no_value_path_or_message(work):
    work.write(TRAIN, "if len(sys.argv) > 3: sys.exit(1)")
    reports = {
        "good": work.run("record good.tcgd --full", args=["nan", 9, "fail"]).expect("program-failed").report,
        "drift": work.run("reference good.tcgd", args=["drift"]).expect("stopped").report,
        "usage": work.run("reference absent.tcgd").expect("error").report,
    }
    for run_id, report in reports.items():
        add(work, run_id, report)
    stop = reports["drift"]["stops"][0]
    assert_fields(record(work, "good")["results"][0], verdict="program-failed", exit_status=1, steps=5, first=None)
    first = record(work, "drift")["results"][0]["first"]
    assert_fields(first, reason="divergence", probe="gate:out", culprit="gate", step=2)
    assert first["rel_l2"] == pytest.approx(stop["reference"]["rel_l2"], rel=1e-5)

    page = Page(work)
    assert [run["outcome"] for run in page.index["runs"]] == ["failed"] * 3
    assert "stopped: divergence at gate:out, step 2" in page.text
    given, kept = json.dumps(reports), "".join(path.read_text() for path in (work / "runs").rglob("*.*"))
    for private in str(work.path), "train.py", "absent.tcgd", "tcgd-stop", f"{stop['value']:.3f}", "absmax":
        assert private in given and private not in kept
    assert all(len(text) < 1000 for text in stored(work).values())


@pytest.mark.parametrize(
    "verdict, outcome", [("clean", "passed"), ("inconclusive", "inconclusive"), ("error", "failed")]
)
def test_a_verdict_gives_the_outcome(work, verdict, outcome):
    report = {"format_version": 1, "verdict": verdict, "coverage": {"steps": 8, "observations": 9}, "stops": []}
    assert f"{outcome} ({verdict} after 8 steps)" in add(work, "a", report).stdout


def test_a_retry_succeeds_only_with_the_same_content(work):
    add(work, "a", benchmark())
    before = stored(work)
    assert "Already archived a" in add(work, "a", benchmark(), day="2026-05-05", revision=REVISION.upper()).stdout
    for key, report, options, changes in [
        ("results", benchmark(figure(0.9, 1.01, 0.95)), [], {}),
        ("status", {"phase": "build", "exit_code": 1}, [], {}),
        ("performance_valid", benchmark(), [VALID], {}),
        ("note", benchmark(), ["--note", "again"], {}),
        ("run_url", benchmark(), ["--run-url", "https://example.org/1"], {}),
        ("revision", benchmark(), [], {"revision": "abcdef0"}),
        ("profile", benchmark(), [], {"profile": "weekly"}),
    ]:
        assert f"differs in its {key};" in archive(work, "a", report, *options, **changes).expect("error").stderr
    assert stored(work) == before and len(list((work / "runs/records").iterdir())) == 1


def test_of_many_at_once_under_one_id_one_wins(work):
    names = [work.write(json.dumps(benchmark(figure(i + 1.0))), name=f"{i}.json").name for i in range(8)]
    with ThreadPoolExecutor(8) as pool:
        statuses = [result.status for result in pool.map(lambda name: archive(work, "a", name), names)]
    assert sorted(statuses) == [0] + [2] * 7
    assert record(work, "a")["results"][0]["figures"][0]["ratio"] == statuses.index(0) + 1


def test_a_failed_write_leaves_nothing(work):
    work.before = "sh", "-c", 'trap "" XFSZ; ulimit -f 0; exec "$@"', "sh"
    assert "cannot write" in archive(work, "a", benchmark()).expect("error").stderr
    assert not list((work / "runs/records").iterdir())


def test_a_changed_record_is_noticed_but_a_reformatted_one_is_not(work):
    add(work, "a", benchmark(figure(1.0, 2.0, 3.0)))
    path, original = work / "runs/records/a.json", record(work, "a")
    path.unlink()
    # jq and JavaScript write a whole number without its point.
    reformatted = re.sub(r"\.0\b(?!\")", "", json.dumps(original, indent=2, sort_keys=True))
    path.write_text(reformatted, encoding="utf-8-sig", newline="\r\n")
    assert len(Page(work).index["runs"]) == 1
    for text, complaint in [
        (json.dumps(original | {"performance_valid": True}), "its checksum is wrong"),
        (json.dumps(original | {"format_version": 2}), "its format_version is not 1"),
        (json.dumps(original)[:-9], "it is not JSON"),
        (json.dumps(benchmark()), "it is not a record"),
    ]:
        path.write_text(text)
        assert f"a.json: {complaint}" in work.tcgd("history", "render", "--history", "runs").expect("error").stderr
        assert complaint in archive(work, "a", benchmark()).expect("error").stderr


VERDICT = {"format_version": 1, "verdict": "clean", "coverage": {"observations": 3}, "stops": []}
COMPARISON = {"format_version": 1, "result": "match", "counts": {}, "first": None}
BAD_REPORTS = {
    "its ratio is 3, but the median of its samples is 2": benchmark(figure(1, 2, 6, ratio=3)),
    "its ratio is 2, but the median of its samples is 2.5": benchmark(figure(4, 1, 2, 3, ratio=2)),
    "its ratio is null": benchmark(figure(1, ratio=None)),
    "a ratio or quartiles, but no samples": benchmark(figure(ratio=1)),
    "figure 2, 'b': its trials are 9, but its samples are 2": benchmark(figure(), figure(1, 2, name="b", trials=9)),
    "its quartiles, 2.5 and 3, do not fit": benchmark(figure(1, 2, 3, quartiles=[2.5, 3])),
    "its quartiles, 1 and 4, do not fit": benchmark(figure(1, 2, 3, quartiles=[1, 4])),
    "its quartiles must be two numbers": benchmark(figure(1, quartiles=[1])),
    "its sample 1 is not a number": benchmark(figure(1, samples=["1"])),
    "its target must be a number": benchmark(figure(1, target="1")),
    "its 'better' must be": benchmark(figure(1, better="faster")),
    "needs a name": benchmark(figure(1, name="")),
    "'scan' against 'read bandwidth' is given twice": benchmark(figure(1), figure(2)),
    "its 'failed' must be a list of names": benchmark(failed=[1]),
    "its device must be": benchmark(device="tpu"),
    "needs its hardware": benchmark(hardware=None),
    "the version of 'torch' must be a string": benchmark(versions={"torch": 2}),
    "its format_version is not 1": benchmark(format_version=2),
    "it is from the run 'b', not 'a'": benchmark(run_id="b"),
    "it is from the revision 'abcdef0'": {"phase": "x", "exit_code": 0, "revision": "abcdef0"},
    "its phase must be a label": {"phase": "OSError: /home/me/data", "exit_code": 1},
    "its exit_code must be": {"phase": "build", "exit_code": "1"},
    "needs a path, and a sha256": {"phase": "x", "exit_code": 0, "reports": [{"path": "report.json"}]},
    "its verdict is clean, yet": VERDICT | {"stops": [{}]},
    "its verdict is not": VERDICT | {"verdict": "fine"},
    "its result is match, yet it has a first": COMPARISON | {"first": {}},
    "it is not the JSON of": [1],
    "it is not JSON: line 1": benchmark(figure(float("nan"))),
}


@pytest.mark.parametrize("complaint", BAD_REPORTS)
def test_an_unsound_report_is_refused(work, complaint):
    assert complaint in archive(work, "a", BAD_REPORTS[complaint]).expect("error").stderr
    assert not (work / "runs").exists()


def test_a_benchmark_that_crashed_fails_the_run(work):
    assert "passed (1 CPU figure)" in add(work, "a", benchmark(figure(1), failed=[]), VALID).stdout
    result = add(work, "b", benchmark(figure(2), failed=["memory"]), VALID)
    assert "failed (1 CPU figure, memory failed, not compared)" in result.stdout
    assert columns(Page(work).index["trends"][0]["figures"][0]["points"], "excluded") == [(None,), ("failed",)]


def test_a_comparison_keeps_its_first_difference(work):
    for name, last in ("same", 1234.5), ("drift", 1543.125), ("broken", np.nan):
        np.savez(work / name, bias=[1.0], weight=[0.0, last])
        add(work, name, work.query("compare", work / "same.npz", work / f"{name}.npz"))
    assert_fields(record(work, "same")["results"][0], kind="comparison", outcome="passed", first=None)
    assert_fields(record(work, "drift")["results"][0], counts={"none": 1, "values": 1}, worst_rel_l2=0.25)
    text = Page(work).text
    assert "mismatch: values at weight, relative L2 0.25" in text and "at weight, relative L2 inf" in text
    assert not re.search(rb"1234\.5|1543\.1|\.npz", b"".join(stored(work).values()))


def test_mistakes_are_explained(work):
    for run_id in "../a", ".a", "a.", "a b", "é", "a" * 101:
        assert "a run ID is" in archive(work, run_id, benchmark()).expect("error").stderr
    for url in "javascript:alert(1)", "https://me:secret@example.org/", "file:///a", "https://example.org/a b":
        assert "the run's URL" in archive(work, "a", benchmark(), "--run-url", url).expect("error").stderr
    assert "a revision is" in archive(work, "a", benchmark(), revision="main").expect("error").stderr
    assert "needs --profile TEXT" in archive(work, "a", benchmark(), profile="").expect("error").stderr
    assert "Not a directory" in archive(work, "a", benchmark(), history="report.json").expect("error").stderr
    assert "absent.json: cannot read it" in archive(work, "a", "absent.json").expect("error").stderr
    assert "it is empty" in archive(work, "a", work.write("", name="empty.json").name).expect("error").stderr
    assert "runs is not a history" in work.tcgd("history", "render", "--history", "runs").expect("error").stderr


def test_a_report_from_windows(work):
    (work / "wide.json").write_text(json.dumps(benchmark()), encoding="utf-16")
    assert "it is not UTF-8 text" in archive(work, "a", "wide.json").expect("error").stderr
    (work / "marked.json").write_text(json.dumps(benchmark(), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert "passed (1 CPU figure" in add(work, "a", "marked.json").stdout


def test_the_reports_that_a_status_file_lists_are_verified(work):
    status = listing(work, benchmark(run_id="a"), benchmark(device="gpu"), VERDICT, run_id="a", revision=REVISION)
    add(work, "a", status)
    kinds, hashes = ["benchmark", "benchmark", "run"], [entry["sha256"] for entry in status["reports"]]
    assert columns(record(work, "a")["results"], "kind", "sha256") == list(zip(kinds, hashes, strict=True))

    def refusal(status):
        return archive(work, "b", status).expect("error").stderr

    assert "parts/0.json: it is from the run 'a'" in refusal(status | {"run_id": "b"})
    assert "given twice" in refusal(listing(work, benchmark(), benchmark()))
    assert "cannot list another" in refusal(listing(work, {"phase": "x", "exit_code": 0}))
    assert "its trials are 2" in refusal(listing(work, benchmark(figure(1, trials=2))))
    status = listing(work, benchmark())
    work.write(json.dumps(benchmark(figure(5))), name="parts/0.json")
    assert f"but the status file says {status['reports'][0]['sha256']}" in refusal(status)
    (work / "parts/0.json").unlink()
    assert "parts/0.json: cannot read it" in refusal(status)

    work.write(json.dumps(listing(work, benchmark())), name="part/status.json")
    (work / "part/parts").symlink_to("../parts")
    assert "outside the status file's folder" in refusal("part/status.json")


def test_the_workflows_status_file(work):
    work.write(json.dumps(benchmark()), name="made.json")
    for run_id, script, code, outcome in (
        ("a", "cp made.json out", 0, "passed"),
        ("b", ">out/cut.json; exit 3", 3, "failed"),
    ):
        env = {"RUN_ID": run_id, "REVISION": REVISION}
        assert work.execute(ROOT / ".ci/with-status", "out", "bench", "sh", "-c", script, env=env).status == code
        add(work, run_id, "out/status.json")
        assert_fields(record(work, run_id), outcome=outcome, status={"phase": "bench", "exit_code": code})
        assert columns(record(work, run_id)["results"], "kind") == [("benchmark",)]


def test_the_manuals_examples_are_sound(work):
    examples = re.findall(r"```json file=\S+\n(.*?)```", (ROOT / "docs/history.md").read_text(), re.DOTALL)
    said = [add(work, i, json.loads(example)).stdout.split()[2] for i, example in enumerate(examples)]
    assert said == ["passed", "failed"]


def test_only_sound_valid_figures_are_compared_and_the_rest_stay_visible(work):
    add(work, "9", benchmark(figure(1.0)), VALID)
    add(work, "10", listing(work, benchmark(figure(7.0)), exit_code=1), VALID)
    add(work, "11", benchmark(figure(8.0)))
    add(work, "12", benchmark(figure(), figure(1.0, name="other", target=None)), VALID)
    add(work, "13", {"phase": "build", "exit_code": 137}, VALID)
    add(work, "14", listing(work, benchmark(figure(9.0)), VERDICT | {"verdict": "inconclusive"}), VALID)
    add(work, "0-last", benchmark(figure(0.7, 0.8, 2.0)), VALID, day="2026-03-02")
    page = Page(work)
    assert columns(
        page.index["trends"][0]["figures"][0]["points"], "run_id", "ratio", "excluded", "change", "target_met"
    ) == [
        ("9", 1, None, None, True),
        ("10", 7, "failed", None, None),
        ("11", 8, "not-performance-valid", None, None),
        ("12", None, "missing", None, None),
        ("14", 9, "inconclusive", None, None),
        ("0-last", 0.8, None, -0.2, False),
    ]
    assert [run["retry_of"] for run in page.index["runs"]] == [None, None, "10", None, None, "13", "14"]
    assert re.findall(r"<circle.*?<title>(.*?)<", (work / "runs/index.html").read_text()) == ["1: 1", "7: 0.8"]
    for words in "-20.0%, worse", "0.9 or more: MISSED", "run 4 (not measured)", "run 2 (7; the run failed)":
        assert words in page.text
    assert "Last run, 0-last: passed (1 CPU figure, 1 short of target)" in page.text
    assert "exit code 137 in build, no report" in page.text and "A retry of 10" in page.text


def test_devices_profiles_and_hardware_stay_apart(work):
    add(work, "a", benchmark(figure(1.0)), VALID)
    add(work, "b", benchmark(figure(2.0), device="gpu"), VALID)
    add(work, "c", benchmark(figure(3.0), hardware="64 cores"), VALID)
    add(work, "d", benchmark(figure(1.5, better="lower", target=2)), VALID, profile="weekly")
    add(work, "e", benchmark(figure(5.0, baseline="a copy")), VALID)
    add(work, "f", benchmark(figure(3.0), device="gpu"), VALID)
    page = Page(work)
    series = [(group["device"], figure["points"]) for group in page.index["trends"] for figure in group["figures"]]
    assert [(device, [point["change"] for point in points]) for device, points in series] == [
        *[("cpu", [None])] * 2,
        ("gpu", [None, 0.5]),
        *[("cpu", [None])] * 2,
    ]
    assert "2 or less: met" in page.text
    assert page.text.index("CPU figures") < page.text.index("GPU figures") < page.text.index("+50.0%, better")


def test_text_stays_text_and_paths_are_left_out(work):
    odd, url = '<script>&"\x1b[2J é %s', 'https://example.org/?a="><b>'
    report = benchmark(figure(1.0, name=odd, baseline=odd), hardware=odd, versions={odd: "2.1 (/opt/me/lib) 3 GB/s"})
    for run_id in "a", "b":
        add(work, run_id, report, VALID, "--note", f"{odd} from ~/me/x, a / b", "--run-url", url, profile=odd)
    result = add(work, "c", VERDICT | {"verdict": "stopped", "stops": [{"reason": "watch", "probe": odd}]})
    page, shown = Page(work), odd.replace("\x1b", "\\x1b")
    assert shown in result.stdout and f"{shown} from [path], a / b" in page.text and "2.1 ([path]) 3 GB/s" in page.text
    assert not {"script", "b"} & {tag for tag, _ in page.tags} and ("a", {"href": url}) in page.tags
    assert b"/me/" not in b"".join(stored(work).values())
