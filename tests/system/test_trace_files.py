"""What `tcgd trace` reads and writes: odd files, bad files, fresh ones from PyTorch, and its own output."""

import bz2
import csv
import gzip
import json
import random
import re
from decimal import Decimal
from html.parser import HTMLParser

import pytest

from harness import PRELUDE, columns
from made_traces import ORIGIN, RELU, call, span, steps, text
from made_traces import work as kernel

PLAIN = text(steps(), 3)
EVENTS = PLAIN[PLAIN.index("[") : PLAIN.rindex("]") + 1]
OLD_NAMES = {
    '"kernel"': '"Kernel"',
    '"gpu_memcpy"': '"Memcpy"',
    '"cuda_runtime"': '"Runtime"',
    '"cpu_op"': '"Operator"',
}
ODD_ARGS = b'"args": {"a": NaN, "b": -Infinity, "c": nan, "d": "\xff\xfe C:\\dir", "e": {"rank": 9}, "Sequence'


def replaced(source, changes):
    for old, new in changes.items():
        source = source.replace(old, new)
    return source


FORMS = {
    "gzipped under any name": gzip.compress(PLAIN.encode()),
    "minified": text(steps(), 3, indent=None, separators=(",", ":")).encode(),
    "sorted keys and tabs": text(steps(), 3, indent="\t", sort_keys=True).replace("/", "\\/").encode(),
    "metadata last": f'{{"traceEvents": {EVENTS}, "distributedInfo": {{"rank": 3}}}}'.encode(),
    "a bare array": EVENTS.encode(),
    "a byte-order mark and CRLF": b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode(),
    "odd arguments": PLAIN.encode().replace(b'"Sequence', ODD_ARGS.removeprefix(b'"args": {')),
    "old categories": replaced(PLAIN, OLD_NAMES).encode(),
    "unsorted": text(random.Random(0).sample(steps(), 56), 3).encode(),
    "an event longer than the buffer": PLAIN.replace("aten::item", "x" * 3_000_000, 1).encode(),
}


def commands(work):
    names = [command["name"].split() for command in work.query("help", "trace")["commands"]]
    assert len(names) == 20
    return [[*name, *["trace.json"] * (1 + (name[1] == "diff"))] for name in names]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answer(work, form):
    (work / "trace.json").write_bytes(FORMS[form])
    answer = work.query("trace", "temporal", "trace.json")
    assert columns(answer["ranks"], "rank", "idle_us", "compute_us") == [(3 * (form != "a bare array"), 654, 731)]
    assert answer["warnings"] == [] and work.tcgd("trace", "validate", "trace.json").status == 0


@pytest.mark.parametrize(
    ("written", "value"),
    [("7", 7), ("7.", 7), ("7.25", 7.25), ("7.0005", 7.001), ("7.00049", 7), ("725e-2", 7.25), ("1.5E+3", 1500)],
)
def test_times_are_read_to_the_nanosecond(work, written, value):
    work.write(f'[{{"ph": "X", "cat": "kernel", "name": "k", "ts": -{written}, "dur": {written}}}]', name="trace.json")
    answer = work.query("trace", "temporal", "trace.json")
    assert (answer["origin_ns"], answer["ranks"][0]["span_us"]) == (-round(1000 * value), value)


CUT = PLAIN[: PLAIN.rindex('"adam"')].encode()


@pytest.mark.parametrize(
    "data", [CUT, CUT + bytes(5000), gzip.compress(CUT + b'"ad', 0)[:-11]], ids=["plain", "NULs", "gzip"]
)
def test_a_cut_trace_is_analysed_as_far_as_it_goes(work, data):
    (work / "trace.json").write_bytes(data)
    result = work.tcgd("trace", "temporal", "trace.json", "--json").expect("clean")
    assert result.answers[0]["ranks"][0]["compute_us"] == 681 and "cut off" in result.answers[0]["warnings"][0]
    assert "warning: trace.json is cut off" in result.stderr
    assert "the file is cut off" in work.tcgd("trace", "validate", "trace.json").expect("stopped").stdout


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"rank,time\n", "it is not JSON"),
        (b'{"nodes": []}', "it has no traceEvents list"),
        (PLAIN.encode("utf-16"), "it is not UTF-8 text"),
        ((PLAIN * 2).encode(), "were two files joined?"),
        (PLAIN.replace('"name": "aten::relu"', '"name" "aten::relu"').encode(), 'after 7 events, near \'"aten::relu"'),
        (PLAIN.replace('"rank": 3', '"rank": "three"').encode(), "rank must be a number from 0 up, not 'three'"),
        (gzip.compress(PLAIN.encode())[:-8] + bytes(8), "its gzip data is damaged"),
        (b'{"traceEvents": [{"args": {"a": ' + b"[" * 100000, "nested more than 200 deep"),
        (PLAIN.encode("utf-16-le"), "it is not UTF-8 text"),
        (PLAIN.replace('"dur"', '\0"dur"').encode(), "it is not UTF-8 text"),
        (bz2.compress(PLAIN.encode()), "it is compressed with bzip2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(work, data, message):
    (work / "bad.json").write_bytes(data)
    result = work.tcgd("trace", "summary", "bad.json").expect("error")
    assert "bad.json" in result.stderr and message in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("kernels missing.json", "No such file"),
        ("kernels --rank 1", "the lowest rank is 3"),
        ("kernels --step 9", "the first step is 5 and the last 6"),
        ("kernels --step 6:6", "leaves out the end"),
        ("kernels --time 5ms:", "in microseconds"),
        ("kernels --name (", "regular expression"),
        ("kernels --side gpu", "host or device"),
        ("kernels --operator aten::relo", "did you mean aten::relu"),
        ("kernels --operator aten::relu@2", "from @0 to @1"),
        ("kernels --table x", "one of kernels"),
        ("kernels --csv --json", "only one of"),
        ("kernels --html trace.json", "is an input"),
        ("kernels --html page.html", "add --force"),
        ("kernels --html no/page.html", "cannot create no/page.html"),
        ("critical-path --annotation forward --instance 2", "there is no instance 2"),
        ("critical-path --restore trace.json", "not a graph from --save"),
        ("events --execution-trace trace.json", "not an execution trace"),
    ],
)
def test_a_bad_option_is_explained(work, options, message):
    work.write(PLAIN, name="trace.json")
    work.write("", name="page.html")
    assert message in work.tcgd("trace", *options.split(), "trace.json").expect("error").stderr


def test_ranks_come_from_the_files(work):
    names = [f"job/{99 - rank}.json" for rank in range(100)]
    for rank, name in enumerate(names):
        work.write(text(steps(), rank), name=name)
    work.write('{"batch": 32}', name="job/config.json")
    answer = work.query("trace", "temporal", "job")
    assert (
        columns(answer["ranks"], "rank") == [(rank,) for rank in range(100)] and "config.json" in answer["warnings"][0]
    )
    assert columns(work.query("trace", "temporal", *names, "--rank", "3,7:9")["ranks"], "rank") == [(3,), (7,), (8,)]
    assert "choose with --rank" in work.tcgd("trace", "queue", "job", "--overlay", "out.json").expect("error").stderr
    work.write(text(steps(), 7), name="job/again.json")
    assert (
        "job/92.json and job/again.json are both rank 7" in work.tcgd("trace", "temporal", "job").expect("error").stderr
    )


@pytest.mark.parametrize(
    ("fault", "check", "severity"),
    [
        (span("cpu_op", "x", 2000, 2001, stream="seven"), "types", "error"),
        ({**span("cpu_op", "x", 2000, 2001), "args": []}, "types", "error"),
        (span("cpu_op", "x", 2001, 2000), "times", "error"),
        ({**span("cpu_op", "x", 2000, 2001), "ts": "soon"}, "times", "error"),
        (span("cpu_op", "x", 150, 200), "nesting", "error"),
        (kernel("x", 0, 1, 608), "links", "error"),
        (kernel("x", 0, 1, 999), "links", "warning"),
        (call("cudaLaunchKernel", 2000, 2001, 999), "links", "warning"),
    ],
)
def test_validate_finds_each_fault(work, fault, check, severity):
    work.write(text([*steps(), fault]), name="trace.json")
    result = work.tcgd("trace", "validate", "trace.json", "--json").expect(
        "stopped" if severity == "error" else "clean"
    )
    (rank,) = result.answers[0]["ranks"]
    assert columns(rank["problems"], "check", "severity", "count", "first_index") == [(check, severity, 1, 56)]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *(name for name, _ in attrs)}

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_in_every_form(work):
    name = '=1+1,"<script>\x1b[2J;\n'
    work.write(
        text([{**event, "name": name} if event["name"] == RELU else event for event in steps()]), name="trace.json"
    )
    for command in commands(work):
        assert "\x1b" not in work.tcgd(*command).expect("clean").stdout
        work.tcgd(*command, "--html", "page.html", "--force").expect("clean")
        assert not Page((work / "page.html").read_text()).tags & {"script", "src", "href"}
        assert len({len(row) for row in csv.reader(work.tcgd(*command, "--csv").stdout.splitlines(True))}) == 1
    rows = list(csv.DictReader(work.tcgd("trace", "kernels", "trace.json", "--csv").stdout.splitlines(True)))
    assert columns(rows[-1:], "rank", "name", "total_us") == [("0", f"'{name}", "31")]
    work.tcgd("trace", "kernels", "trace.json", "--html", "page.html", "--force")
    page = Page((work / "page.html").read_text())
    assert '=1+1,"<script>' in page.text and {"svg", "rect", "table"} <= page.tags


def test_arguments_names_stay_text_and_keep_their_own_columns(work):
    keys = ["a\nb\x1b\x7f\u202e", "=A1", " +1", "x;@y", "name", "node", "rank", "args.name", "tensor", "dtype", ""]
    args = {key: f"{key} value {i}." for i, key in enumerate(keys)}
    work.write(text([span("cpu_op", "op", 0, 1) | {"args": args}]), name="my tracé.json")
    command = "trace", "events", "my tracé.json", "--args", "all"
    assert work.query(*command)["ranks"][0]["events"][0]["args"] == args
    shown = work.tcgd(*command, "--table", "events").expect("clean").stdout
    assert len(shown.splitlines()) == 3 and shown.replace("\n", "").isprintable()
    assert all(f"value {i}." in shown for i in range(len(keys)))
    written = work.tcgd(*command, "--csv").stdout
    head, row = csv.reader(written.splitlines(True))
    cells = dict(zip(head, row, strict=True))
    assert len(cells) == len(head) and (cells["name"], cells["args.name"]) == ("op", args["name"])
    assert (cells["'=A1"], cells["' +1"]) == ("'=A1 value 1.", "' +1 value 2.") and '"x;@y"' in written


def test_csv_in_batches_has_the_rows_of_the_whole(work):
    for rank in 0, 1:
        events = [span("cpu_op", "op", 2 * i, 2 * i + 1, **{f"key{rank}": i}) for i in range(700)]
        work.write(text(events, rank), name=f"job/{rank}.json")
    for question in "events job --args all", "events job --limit 300", "stacks job --table nodes --limit 300":
        command = "trace", *question.split(), "--csv"
        written = work.tcgd(*command).expect("clean").stdout
        assert written == work.tcgd(*command, "--html", "page.html", "--force").stdout
        assert len(written.splitlines()) == 1 + 2 * (300 if "limit" in question else 700)


def test_whole_numbers_may_have_a_point(work):
    (work / "trace.json").write_text(PLAIN)
    plain = work.query("trace", "summary", "trace.json")
    (work / "trace.json").write_text(re.sub(r'(": \d+)(?=[,}\s])', r"\1.0", PLAIN))
    assert work.query("trace", "summary", "trace.json") == plain
    assert work.tcgd("trace", "validate", "trace.json").status == 0


def test_a_saved_graph_survives_a_program_that_holds_numbers_as_doubles(work):
    work.write(PLAIN, name="trace.json")
    first = work.query("trace", "critical-path", "trace.json", "--save", "graph.json")
    graph = json.loads((work / "graph.json").read_text())
    work.write(
        json.dumps(graph | {"origin_ns": float(graph["origin_ns"])}, indent=2, sort_keys=True), name="graph.json"
    )
    assert work.query("trace", "critical-path", "trace.json", "--restore", "graph.json") == first


def test_a_cut_execution_trace_is_reported(work):
    work.write(text([span("cpu_op", "op", 0, 1, **{"Record function id": 1})]), name="trace.json")
    work.write('{"nodes": [{"id": 4, "name": "op", "rf_id": 1}, {"id": 5, "na', name="nodes.json")
    answer = work.query("trace", "events", "trace.json", "--execution-trace", "nodes.json")
    assert answer["ranks"][0]["events"][0]["node"] == 4 and "nodes.json is cut off" in answer["warnings"][0]


def test_where_steps_overlap_the_last_in_the_file_holds(work):
    chance = random.Random(2)
    starts = [chance.randrange(100) for _ in range(30)]
    ranges = [range(start, start + chance.randrange(12)) for start in starts]
    events = [span("user_annotation", f"ProfilerStep#{i}", r.start, r.stop) for i, r in enumerate(ranges)]
    work.write(text(events + [span("cpu_op", "op", time, time) for time in range(120)]), name="trace.json")
    rows = work.query("trace", "events", "trace.json", "--name", "^op")["ranks"][0]["events"]
    expected = [max((i for i, r in enumerate(ranges) if time in r), default=None) for time in range(120)]
    assert [row["step"] for row in rows] == expected


def test_delays_of_centuries_do_not_overflow(work):
    events = []
    for i in range(4):
        events += [span("cpu_op", "aten::mm", 9 * i, 9 * i + 5), call("cudaLaunchKernel", 9 * i, 9 * i + 1, i)]
        events.append(kernel("gemm", 3 * 10**15 + 9 * i, 3 * 10**15 + 9 * i + 1, i))
    work.write(json.dumps(events), name="trace.json")
    assert work.query("trace", "launches", "trace.json")["ranks"][0]["operators"][0]["to_start_us"] == 3e15


@pytest.mark.parametrize("events", [[], [event for event in steps() if event["pid"]]], ids=["empty", "host"])
def test_a_trace_without_gpu_events_says_so(work, events):
    work.write(text(events), name="trace.json")
    silent = {
        command[1] for command in commands(work) if "no GPU events" not in work.tcgd(*command).expect("clean").stderr
    }
    assert silent == {"validate", "events", "annotations", "stacks", "counters", "collectives", "memory", "diff"}


def test_no_damage_crashes_an_analysis(work):
    chance, values = random.Random(1), [0, -1, -5.5, 2**31, 2**63, 3e15, 1e300, None, "x", [], 7, 100, 501]
    every = commands(work)
    for round in range(8):
        events = json.loads(text(steps(), origin=0))["traceEvents"]
        for event in chance.choices(events, k=30):
            owner = chance.choice([event, event, event["args"]]) if isinstance(event["args"], dict) else event
            owner[chance.choice([*owner, "stream"])] = chance.choice(values)
        work.write(json.dumps(events), name="trace.json")
        for command in every:
            result = work.tcgd(*command, *["--hta"] * (round % 2))
            assert result.status in (0, 1, 2) and "Sanitizer" not in result.stderr, command


def overlay(work, command, *options, name="out.json"):
    """The events that were added or changed, in a file that a strict reader takes."""
    (work / "trace.json").write_bytes(FORMS["odd arguments"])
    work.tcgd("trace", command, "trace.json", "--overlay", name, *options).expect("clean")
    data = (work / name).read_bytes()
    trace = json.loads(
        gzip.decompress(data) if name.endswith(".gz") else data, parse_constant=pytest.fail, parse_float=Decimal
    )
    assert work.query("trace", "temporal", name) == work.query("trace", "temporal", "trace.json")
    return trace["traceEvents"]


def test_counters_are_added_to_a_trace(work):
    def points(events, name):
        return [
            (event["ts"] - Decimal(ORIGIN) / 1000, *event["args"].values()) for event in events if event["name"] == name
        ]

    assert points(overlay(work, "queue", "--step", 5), "Queue of stream 9") == [(515, 1), (580, 0)]
    assert points(overlay(work, "bandwidth", "--step", 6, name="out.gz"), "Memcpy HtoD") == [(1300, 2), (1330, 0)]


def test_a_path_and_sequences_are_marked_in_a_trace(work):
    events = overlay(work, "critical-path", "--step", 5)
    marked = [event["name"] for event in events if event.get("args", {}).get("critical") and event["pid"] == 0]
    assert marked == ["ncclDevKernel_AllReduce(Args)", "adam", "adam"]
    arrows = [event for event in events if event["cat"] == "critical_path" and event["name"] == "sync"]
    assert columns(arrows, "ph", "tid") == [("s", 9), ("f", 7), ("s", 7), ("f", 100)]
    assert arrows[0]["id"] == arrows[1]["id"] != arrows[2]["id"]
    events = overlay(work, "sequences", "--force")
    assert sum(event["args"].get("sequence count") == 2 for event in events) == 8


def test_the_commands_work_in_the_repl_and_in_scripts(work):
    work.write(PLAIN, name="trace.json")
    assert work.repl(commands=["trace temporal trace.json"]).answers[0]["ranks"][0]["idle_us"] == 654
    result = work.run("trace kernels trace.json --side gpu", program=["touch", "ran"]).expect("error")
    assert "host or device" in result.stderr and not (work / "ran").exists()


def test_what_pytorch_records_now_loads_and_validates(work):
    program = """
        from torch.profiler import ExecutionTraceObserver, profile, record_function, schedule

        model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        observer = ExecutionTraceObserver().register_callback("nodes.json")
        options = dict(record_shapes=True, profile_memory=True, with_stack=True, execution_trace_observer=observer)
        with profile(schedule=schedule(wait=0, warmup=1, active=3, repeat=1), **options) as profiler:
            for step in range(4):
                with record_function("my forward"):
                    loss = model(torch.randn(32, 64)).sum()
                loss.backward()
                optimizer.step()
                profiler.step()
        profiler.export_chrome_trace("trace.json.gz")
        profiler.export_memory_timeline("timeline.raw.json.gz", device="cpu")
        print(sum(row.self_cpu_time_total for row in profiler.key_averages() if row.key == "aten::addmm"))
    """
    work.write(PRELUDE, program)
    own_time = float(work.python().stdout)

    def ask(command, *options):
        return work.query("trace", command, "trace.json.gz", *options)["ranks"][0]

    assert columns([ask("validate")], "valid", "problems") == [(True, [])]
    assert ask("summary")["steps"] == 3
    (addmm,) = ask("stacks", "--name", "^aten::addmm$")["operators"]
    assert addmm["count"] == 6 and addmm["self_us"] == pytest.approx(own_time, rel=1e-3)
    rows = ask("events", "--name", "^aten::addmm$", "--args", "shapes", "--execution-trace", "nodes.json")["events"]
    assert [row["input_shapes"] for row in rows] == [row["args"]["Input Dims"] for row in rows] and len(rows) == 6
    assert ask("memory")["devices"][0]["peak_allocated_bytes"] >= 32 * 256 * 4
    (timeline,) = work.query("trace", "memory", "timeline.raw.json.gz")["ranks"]
    assert timeline["categories"][0] == {"category": "parameter"} | dict.fromkeys(
        ("at_peak_bytes", "max_bytes", "last_bytes"), 4 * 16897
    )
