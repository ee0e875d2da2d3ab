"""The limits on scripts, core files, traces and reports. Past one, a file is refused in little memory."""

import csv
import gzip
import json
import os
import struct

import pytest

from harness import Workspace
from histories import REVISION, benchmark, figure
from made_traces import span, steps, text

MIB = 1 << 20
SCRIPT = "run", "-x", "input", "--", "true"
TRACE = "trace", "summary", "input"
REPORT = "history", "archive", "--report", "input", "--history", "runs", "--run-id", "a"
REPORT += "--revision", REVISION, "--profile", "p"


def capped(work, size):
    return Workspace(work.path, before=("prlimit", f"--as={size * MIB}"))


def packed(head, body, mebibytes):
    """A gzip file may have many members, so a large one is cheap to make."""
    return gzip.compress(head) + gzip.compress(body * (MIB // len(body))) * mebibytes


def core(notes):
    header = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 4, 62, 1, 0, 64, 0, 0, 64, 56, 1)
    return header + struct.pack("<IIQQQQQQ", 4, 0, 4096, 0, 0, notes, 0, 4)


#: The command, the file's start, and its size if zeros follow.
REFUSALS = {
    "larger than the limit of 1 MiB": (SCRIPT, lambda: b"run\n", 1 << 36),
    "more than 20000 lines": (SCRIPT, lambda: b"\n" * MIB, None),
    "nested more than 32 deep": (SCRIPT, lambda: b"watch x if " + b"(" * 500_000, None),
    "more than 64 terms": (SCRIPT, lambda: b"watch x if " + b"1+" * 500_000, None),
    "longer than 511 bytes": (SCRIPT, lambda: b"watch " + b"[" * 1_000_000, None),
    "more than 256 MiB of notes": (("where", "input"), lambda: core(1 << 35), 1 << 36),
    "is compressed": (("where", "input"), lambda: b"\x28\xb5\x2f\xfd", 4096),
    "longer than 64 MiB": (TRACE, lambda: packed(b'["', b"x", 4096), None),
    "more than 200 times its size": (TRACE, lambda: packed(b"[", b'{"a": "' + b"x" * 246 + b'"},', 4096), None),
    "more than 65536 arguments": (TRACE, lambda: packed(b'[{"args": {', b'"":0,', 4096), None),
    "nested more than 200 deep": (TRACE, lambda: packed(b"[", b"[", 4096), None),
    "larger than the limit of 64 MiB": (REPORT, lambda: b"{", 1 << 36),
    "maximum parsing depth": (REPORT, lambda: b"[" * MIB, None),
    "more than 8192 figures": (REPORT, lambda: json.dumps(benchmark(*[figure()] * 8193)).encode(), None),
    "more than 8192 reports": (
        REPORT,
        lambda: json.dumps({"phase": "x", "exit_code": 0, "reports": [{}] * 8193}).encode(),
        None,
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_file_past_a_limit_is_refused(work, message):
    argv, start, size = REFUSALS[message]
    (work / "input").write_bytes(start())
    if size:
        os.truncate(work / "input", size)
    result = capped(work, 160).tcgd(*argv)
    (work / "input").unlink()
    assert message in result.expect("error").stderr


def test_a_large_trace_that_shrinks_as_real_ones_do_is_read(work):
    events = json.dumps(steps()).encode()[1:-1] + b","
    (work / "input").write_bytes(gzip.compress(b"[") + gzip.compress(events * 2) * (66 * MIB // len(events) // 2))
    assert "kernel" in work.tcgd("trace", "kernels", "input").expect("clean").stdout


@pytest.mark.parametrize("question", ["events --args all", "stacks --table nodes"])
def test_csv_needs_no_room_for_its_rows(work, question):
    count = 100_000
    events = [span("cpu_op", "aten::mm", 2 * i, 2 * i + 1) for i in range(count)]
    events[-1]["args"] = {"late": 7}
    work.write(text(events, indent=None), name="input")
    result = capped(work, 80).tcgd("trace", *question.split(), "input", "--csv").expect("clean")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [int(row["index"]) for row in rows] == list(range(count))
    assert "args" not in question or (rows[0]["late"], rows[-1]["late"]) == ("", "7")
