"""Reports for `tcgd history`, and archiving them."""

import json
import os
import statistics
from datetime import datetime, timezone

REVISION = "91311e0c01d8ef4c9a25ec070996c15445cad4f7"


def figure(*samples, name="scan", better="higher", target=0.9, **changes):
    return {
        "name": name,
        "baseline": "read bandwidth",
        "better": better,
        "ratio": statistics.median(samples) if samples else None,
        "quartiles": statistics.quantiles(samples)[::2] if len(samples) > 1 else None,
        "target": target,
        "trials": len(samples),
        "samples": list(samples),
    } | changes


def benchmark(*figures, **changes):
    return {
        "format_version": 1,
        "kind": "benchmark",
        "device": "cpu",
        "hardware": "2 cores",
        "versions": {"torch": "2.10.0"},
        "figures": list(figures or [figure(0.9, 1.0, 0.95)]),
    } | changes


def archive(work, run_id, report, *options, day="2026-03-01", history="runs", revision=REVISION, profile="nightly"):
    """`report` is the name of a file, or the JSON of one that was written on `day`."""
    if not isinstance(report, str):
        path = work.write(json.dumps(report), name="report.json")
        written = datetime.fromisoformat(day).replace(tzinfo=timezone.utc).timestamp()
        os.utime(path, (written, written))
        report = path.name
    identity = "--run-id", run_id, "--revision", revision, "--profile", profile
    return work.tcgd("history", "archive", "--report", report, "--history", history, *identity, *options)


def add(*arguments, **options):
    """As archive(), and it must succeed."""
    return archive(*arguments, **options).expect("clean")


def stored(work, history="runs"):
    """The bytes of each file among a history's records."""
    return {path.name: path.read_bytes() for path in (work / history).glob("records/*")}
