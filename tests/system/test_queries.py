"""Questions at a stop, and the same ones from the shell about its dump and the recording."""

import math
import shlex
import shutil

import pytest

from harness import TRAIN, assert_fields, columns

QUERIES = [
    "print",
    "print gate:in",
    "print [1]",
    "print gate:out[:,2]",
    "print [-1,-1]",
    "print [...,::-4]",
    "print [2:2]",
    "stats",
    "stats [2]",
    "stats embed.bias:*",
    "where",
    "info stop",
    "info probes",
    "info rules",
    "info counters",
    "info coverage",
    "verdict",
]


@pytest.fixture(scope="module")
def stopped(module_work):
    module_work.write(TRAIN)
    queries = [f"{query} --json" for query in QUERIES]
    commands = "record run.tcgd", "break nonfinite", "run", *queries, "dump bug.tcgd"
    return module_work.run(*commands, args=["nan"], options=["--no-dump"]).expect("stopped")


@pytest.fixture(scope="module")
def answers(stopped):
    return dict(zip(QUERIES, stopped.answers, strict=True))


@pytest.fixture
def work(module_work, stopped):
    return module_work


def line_of(text):
    return next(number for number, line in enumerate(TRAIN.splitlines(), 1) if text in line)


def test_the_report_of_a_stop(stopped):
    lines = stopped.stderr.splitlines()
    assert lines[:4] == [
        "Stop 1, nonfinite: gate:out has 1 NaN (step 2, forward, call 0)",
        "  float32[3, 6], first at [1, 2]: nan; only in row 1; the finite values reach 51",
        f"  Its inputs have no NaN or +Inf, so the cause is in gate (Gate.forward, train.py:{line_of('def forward')}).",
        "  Ran gate again, and the same tensor came back, bit for bit:",
    ]
    assert f"  At train.py:{line_of('self.gate(')} in forward: return self.head(self.gate(self.embed(x)))" in lines


def test_the_json_report_has_the_promised_keys(stopped, answers):
    assert_fields(stopped.report, format_version=1, verdict="stopped")
    assert_fields(stopped.report["coverage"], steps=3, probes=27, observations=2 * 27 + 5, not_covered=[])
    assert_fields(stopped.stop, reason="nonfinite", rank=0, step=2, phase="forward", culprit="gate", probe="gate:out")
    assert_fields(stopped.stop, call=0, replay=None, dtype="float32", shape=[3, 6], first_index=8, bad_count=1)
    assert answers["verdict"]["stops"] == [answers["info stop"]] == stopped.stops


@pytest.mark.parametrize(
    ("query", "values"),
    [
        ("print", [[0, 3, 6, 9, 12, 15], [18, 21, "nan", 27, 30, 33], [36, 39, 42, 45, 48, 51]]),
        ("print [1]", [18, 21, "nan", 27, 30, 33]),
        ("print gate:out[:,2]", [6, "nan", 42]),
        ("print [-1,-1]", 51),
        ("print [...,::-4]", [[15, 3], [33, 21], [51, 39]]),
        ("print [2:2]", []),
    ],
)
def test_print(answers, query, values):
    assert_fields(answers[query], probe="gate:out", values=values, partial=False)


def test_stats(answers):
    value, given = answers["stats"]["stats"]
    finite = [3 * number for number in range(18) if number != 8]
    assert_fields(value, probe="gate:out", numel=18, nan=1, pos_inf=0, neg_inf=0, zeros=1, min=0, max=51, absmax=51)
    assert (value["mean"], value["l2"]) == pytest.approx((sum(finite) / 17, math.hypot(*finite)))
    assert given["max"] == max(map(max, answers["print gate:in"]["values"]))
    assert_fields(answers["stats [2]"]["stats"][0], numel=6, nan=0, min=36, max=51, mean=43.5)
    assert sorted(columns(answers["stats embed.bias:*"]["stats"], "probe", "step")) == [
        ("embed.bias:grad", 1),
        ("embed.bias:param", 1),
        ("embed.bias:state.momentum_buffer", 1),
    ]


def test_where(answers, stopped):
    stack = [("forward", line_of("self.gate(")), ("<module>", line_of("loss = "))]
    assert columns(answers["where"]["stack"], "function", "line") == stack
    assert columns(answers["where"]["modules"], "path", "class") == [("gate", "Gate"), ("", "Net")]
    assert stopped.stop["stack"] == answers["where"]["stack"]


def test_info(answers):
    probes = {row["probe"]: row for row in answers["info probes"]["probes"]}
    assert_fields(probes["head:grad_in"], step=1, phase="backward", call=0, dtype="float32", shape=[3, 6])
    assert_fields(probes["head.bias:param"], step=1, phase="optimizer", call=0)
    counters = {row["probe"]: row for row in answers["info counters"]["counters"]}
    assert_fields(counters["gate:out"], observations=3, hits=1, drops=0, replays=0)
    assert_fields(counters["head:out"], observations=2, hits=0)
    assert sum(row["observations"] for row in counters.values()) == answers["info coverage"]["observations"]
    assert columns(answers["info rules"]["rules"], "number", "rule", "hits") == [(1, "break nonfinite", 1)]


def on_bundle(query, bundle):
    words = shlex.split(query)
    name = 2 if words[0] == "info" else 1
    return *words[:name], bundle, *words[name:]


@pytest.mark.parametrize("query", QUERIES)
def test_a_dump_gives_the_same_answer(work, answers, query):
    assert work.query(*on_bundle(query, "bug.tcgd")) == answers[query]


@pytest.mark.parametrize(
    ("query", "text", "status"),
    [
        ("print", "18   21  nan   27", 0),
        ("stats", "gate:in", 0),
        ("where", "gate (Gate), call 0", 0),
        ("info stop", "the cause is in gate", 0),
        ("info probes", "head.bias:state.momentum_buffer", 0),
        ("info rules", "break nonfinite", 0),
        ("info counters", "observations", 0),
        ("info coverage", "59 observations of 27 probes in 3 steps", 0),
        ("verdict", "tcgd: stopped", 1),
    ],
)
def test_a_dump_as_text(work, query, text, status):
    result = work.tcgd(*on_bundle(query, "bug.tcgd"))
    assert (result.status, result.stderr) == (status, "")
    assert text in result.stdout


def test_a_dump_can_be_moved(work, answers):
    shutil.copytree(work / "bug.tcgd", work / "elsewhere/it's [a] copy")
    assert work.query("print", "elsewhere/it's [a] copy") == answers["print"]


def test_a_recording_that_was_cut_off_has_its_whole_steps(work):
    result = work.tcgd("stats", "run.tcgd", "head:in", "--json")
    assert "incomplete" in result.stderr
    assert_fields(result.answers[0]["stats"][0], step=1, max=34, mean=17)
    assert work.query("info", "coverage", "run.tcgd")["observations"] >= 2 * 27


def test_the_step_that_was_cut_off_is_no_divergence(work):
    assert "ended early" in work.run("reference run.tcgd", "ignore gate").expect("inconclusive").stderr


@pytest.mark.parametrize(
    ("query", "bundle", "text"),
    [
        ("print gate:ot", "bug.tcgd", "out"),
        ("print gaet:out", "bug.tcgd", "gate:out"),
        ("print head:out", "bug.tcgd", "not kept"),
        ("print [3]", "bug.tcgd", "[3, 6]"),
        ("print [0,0,0]", "bug.tcgd", "[3, 6]"),
        ("print [::0]", "bug.tcgd", "not a slice"),
        ("print --reference", "bug.tcgd", "--full"),
        ("stats haed:out", "bug.tcgd", "head:out"),
        ("info probes haed", "bug.tcgd", "head"),
        ("why", "run.tcgd", "no stop"),
        ("verdict", "run.tcgd", "dump"),
    ],
)
def test_a_question_without_an_answer(work, query, bundle, text):
    result = work.tcgd(*on_bundle(query, bundle)).expect("error")
    assert text in result.stderr.splitlines()[-1]
    assert result.stdout == ""
