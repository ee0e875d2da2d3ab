"""`tcgd-tensor` against the real torch-cudagraph-debug, on a seeded corpus."""

import csv
import itertools
import json
import shutil

import numpy as np
import pytest

from tensor_bundles import LEGACY_DTYPES, Seen, ask_peer, needs_peer, write_legacy

X = np.arange(6, dtype=np.float32).reshape(2, 3)
NAN = np.array([1, np.nan, np.nan, 0], np.float32)
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-8, 6e-8, 1e-40, 65504.0, -65504.0, 3e38, -3e38]
LIMITS = np.iinfo(np.int64)
MODES = [
    "",
    "--mode exact",
    "--equal-nan --ignore-layout --limit 3",
    "--mode exact --equal-nan --promote-dtypes",
    "--promote-dtypes --only-changed",
    "--promote-dtypes --rtol 0.01 --atol 0.003",
    "--rtol 0 --atol 0",
    "--rtol 1e30 --atol 1e39",
]


def draw(random, dtype, count):
    if "float" in dtype:
        return random.standard_normal(count) * 10.0 ** random.integers(-3, 3, count)
    info = np.iinfo("uint8" if dtype == "bool" else dtype)
    return random.integers(info.min, 1 if dtype == "bool" else info.max, count, endpoint=True)


def pairs_of_values(random):
    """For each dtype: equal, far apart, and on the edge of each tolerance, long enough for every path."""
    for dtype in LEGACY_DTYPES:
        base = draw(random, dtype, 35_000 if dtype == "float32" else 3000).reshape(-1, 1000)
        yield Seen(f"{dtype} same", base, dtype), Seen("", base, dtype)
        yield Seen(f"{dtype} far", base[0], dtype), Seen("", base[1], dtype)
        last = base.copy()
        last[-1, 7] = not last[-1, 7]
        yield Seen(f"{dtype} last", base, dtype), Seen("", last, dtype)
        if "float" in dtype:
            for rtol, atol in (1e-5, 1e-8), (0.01, 0.003):
                edge = base + (atol + rtol * abs(base)) * random.uniform(0.9, 1.1, base.shape)
                yield Seen(f"{dtype} edge", base, dtype), Seen("", edge, dtype)
            for name, values in ("special", SPECIAL), ("finite", [x for x in SPECIAL if abs(x) < 7e4]):
                was, now = np.array(list(itertools.product(values, repeat=2)) * 25).T
                yield Seen(f"{dtype} {name}", was, dtype), Seen("", now, dtype)
            for was, now in [(0.0, -0.0), (0.0, 1.0), (0.0, np.nan), (np.inf, np.inf), (np.inf, 1.0), (1.0, -np.inf)]:
                yield Seen(f"{dtype} one", np.array(was), dtype), Seen("", np.array(now), dtype)
    for first, second in itertools.permutations(LEGACY_DTYPES, 2):
        base = draw(random, min(first, second, key=LEGACY_DTYPES.index), 300)
        yield Seen(f"{first} {second}", base, first), Seen("", base + (np.arange(300) % 50 == 49), second)
    yield Seen("widest", np.array([LIMITS.min, 2**53])), Seen("", np.array([LIMITS.max, 2**53 + 1]))
    yield Seen("adjacent", np.array([LIMITS.max - 1])), Seen("", np.array([LIMITS.max]))


def pairs_of_rules():
    """Every row of the decision table but the first, with each side in turn a summary."""
    for payloads in itertools.product(["full", "summary"], repeat=2):
        for name, was, now in [
            ("shape", X, X.T),
            ("dtype", X, X.astype(np.float64)),
            ("same", X, X),
            ("nan", NAN, NAN),
            ("near", X, X + 1e-7),
            ("other", X, X + 1),
            ("empty", X[:0], X[:0]),
            ("empty of another dtype", X[:0], X[:0].astype(np.int8)),
        ]:
            yield Seen(name, was, payload=payloads[0]), Seen("", now, payload=payloads[1])
    yield Seen('stride, "quoted" \u00e9 <b>', X), Seen("", X, stride=[1, 2])


def write_pair(work, name, pairs):
    pairs = list(pairs)
    for was, now in pairs:
        now.name = was.name
    for side, lone in enumerate(["only was", "only now"]):
        write_legacy(work / f"{name}-{side}", {"p": [Seen(lone, X), *(pair[side] for pair in pairs)]})


def write_runs(work):
    a, b, vague = [Seen("a", X), Seen("b", X)], [Seen("a", X), Seen("b", X + 1)], [Seen("a", X + 1, payload="summary")]
    cut = {"complete": False, "finished_at": None}
    runs = {
        "abc": ({"a": a, "b": a, "c": a}, {}),
        "abc-off": ({"a": a, "b": b, "c": a[::-1]}, {"execution": "cuda_graph", "name": "it's"}),
        "ab": ({"a": a, "b": a}, {"run_metadata": {"seed": 1}}),
        "ab-cut": ({"a": a, "b": a}, cut),
        "ac-cut": ({"a": a, "c": a}, cut),
        "xy-cut": ({"x": a, "y": a}, cut),
        "vague": ({"a": [*vague, Seen("b", X)], "b": a, "c": []}, {"provenance": {"x": 1}}),
        "none": ({}, {}),
        "none-cut": ({}, cut),
    }
    for name, (points, members) in runs.items():
        write_legacy(work / name, points, **members)
    job = {"world_size": 2, "group_id": "job", "provenance": {"runtime": {"torch": "2"}}}
    groups = {
        "whole": [("abc", {}), ("abc", {})],
        "off": [("abc", {}), ("abc", {"points": {"a": a, "b": b, "c": a}})],
        "cut": [("abc", {}), ("ab-cut", {"provenance": {"runtime": {"torch": "3"}}, "run_metadata": {"a": 1}})],
        "lone": [("abc", {})],
        "other": [("abc", {"rank": 1})],
        "unsized": [("abc", {"world_size": None, "group_id": None, "provenance": {}})],
        "short": [("abc", {}), ("ab", {})],
        "twice": [("abc", {}), ("abc", {"rank": 0})],
        "rankless": [("abc", {"rank": None})],
        "named": [("abc", {}), ("abc", {"name": "other"})],
        "ids": [("abc", {}), ("abc", {"group_id": "other"})],
        "sizes": [("abc", {}), ("abc", {"world_size": 3})],
        "beyond": [("abc", {}), ("abc", {"rank": 2, "world_size": None})],
    }
    for group, ranks in groups.items():
        for rank, (name, changes) in enumerate(ranks):
            members = {"points": runs[name][0], "rank": rank} | job | runs[name][1] | changes
            write_legacy(work / f"group-{group}/r{9 - rank}", **members)
    lines = [f"summary {name}" for name in runs] + [f"compare-runs {x} {y}" for x in runs for y in runs]
    lines += [f"compare-point-series abc {name} --reference-point b --only-changed" for name in runs]
    lines += [f"group-summary group-{name}" for name in groups] + ["group-summary abc", "group-summary absent"]
    return lines + [f"compare-run-groups group-{x} group-{y}" for x in list(groups)[:6] for y in list(groups)[:6]]


#: Changes to a sound manifest, by the path of a member. ... removes it.
DAMAGE = {
    "schema": ["other", ...],
    "format_version": [2, "1"],
    "surplus": [1],
    "name": ["", 5],
    "execution": ["lazy", "cuda_graph"],
    "rank": [-1, 1.0, 3],
    "world_size": [0, True],
    "group_id": [""],
    "created_at": [9, "1"],
    "finished_at": [None, 1, 2.5],
    "complete": [1],
    "provenance": [[], {"any": [1.5, None]}],
    "points.0.index": [1],
    "points.1.label": ["a", ""],
    "points.1.timestamp": [1.75, 2],
    "points.0.replay_index": [1],
    "points.0.metadata": [None],
    "points.0.observations.0.order": [1],
    "points.0.observations.1.name": ["a", " "],
    "points.0.observations.0.shape": [[6], [2, 4], [2.0, 3]],
    "points.0.observations.0.stride": [[-3, 1], [0, 0]],
    "points.0.observations.0.dtype": ["uint32", "int32", "float64"],
    "points.0.observations.0.nbytes": [25],
    "points.0.observations.0.payload": ["summary", "half"],
    "points.0.observations.0.sha256": ["0" * 64, "abc"],
    "points.0.observations.0.blob_file": [None, "../abc/manifest.json", ...],
    "points.0.observations.0.summary.nan_count": [1],
    "points.0.observations.0.summary.zero_count": [7, 2],
    "points.0.observations.0.summary.minimum": [None, 9, 1, -1],
    "points.0.observations.0.summary.std": [-1, None],
    "points.0.observations.0.summary.mean": [float("nan")],
}


def write_damaged(work):
    copies = (shutil.copytree(work / "abc", work / f"damaged-{number}") for number in itertools.count())
    for path, values in DAMAGE.items():
        for value in values:
            file = next(copies) / "manifest.json"
            place = manifest = json.loads(file.read_text())
            *parents, key = [int(part) if part.isdigit() else part for part in path.split(".")]
            for parent in parents:
                place = place[parent]
            place[key] = value
            if value is ...:
                del place[key]
            file.write_text(json.dumps(manifest))
    for change in (lambda text: text[:-9], lambda text: "\ufeff" + text, lambda text: '{"name": "x",' + text[1:]):
        file = next(copies) / "manifest.json"
        file.write_text(change(file.read_text()))
    blobs = [next((next(copies) / "blobs").iterdir()) for _ in range(4)]
    blobs[0].write_bytes(bytes(X.nbytes))
    blobs[1].write_bytes(bytes(X.nbytes + 1))
    blobs[2].unlink()
    blobs[3].unlink()
    blobs[3].symlink_to(work / "abc/blobs" / blobs[3].name)
    return [f"compare-runs abc {folder.name}" for folder in work.path.glob("damaged-*")]


USAGE = [
    "compare-points abc-off --reference-point b --candidate-point a",
    "compare-points abc abc-off --reference-point c --candidate-point c",
    "compare-points abc --reference-point a --candidate-point 0",
    "compare-points abc --reference-point a",
    "compare-point-series abc-off --reference-point a",
    "compare-runs abc xy-cut --point-map a=x --point-map b=y",
    "compare-runs abc xy-cut --point-map b=x --point-map a=y",
    "compare-runs abc abc-off --point-map b=a --point-map=a=b",
    "compare-runs abc abc --point-map a=b",
    "compare-runs abc abc --point-map a=a --point-map a=a",
    "compare-runs abc abc --point-map a",
    "compare-runs abc abc --point-map z=a",
    "compare-run-groups group-whole group-off --only-changed --point-map a=c --point-map c=a",
    *(
        f"compare-runs abc abc {flag}"
        for flag in ("--rtol -1", "--atol nan", "--limit 0", "--mode x", "--x", "--equal")
    ),
    "compare-runs abc",
    "compare-runs abc absent",
    "nonsense abc",
]


@pytest.fixture(scope="module")
def corpus(module_work):
    """The command lines, by group."""
    write_pair(module_work, "values", pairs_of_values(np.random.default_rng(6)))
    write_pair(module_work, "rules", pairs_of_rules())
    points = "compare-points {0}-0 {0}-1 --reference-point p --candidate-point p {1}"
    lines = {name: [points.format(name, mode) for mode in MODES] for name in ("values", "rules")}
    return lines | {"runs": write_runs(module_work), "damage": write_damaged(module_work), "usage": USAGE}


def words(line, folder):
    return line.split() + ([] if line.startswith("summary") else ["--output", folder])


@pytest.fixture(scope="module")
def theirs(module_work, corpus):
    lines = list(itertools.chain(*corpus.values()))
    answers = ask_peer(module_work, [words(line, f"peer/{number}") for number, line in enumerate(lines)])
    return {line: (number, *answer) for number, (line, answer) in enumerate(zip(lines, answers, strict=True))}


def comparable(value, key=""):
    """Sentences are each tool's own, and a mean depends on the order of its sum."""
    if key in ("reason", "warnings"):
        return len(value) if key == "warnings" else bool(value)
    if key in ("mean_abs_error", "max_relative_error") and value not in (None, ""):
        return pytest.approx(float(value), rel=1e-12, abs=0)
    if isinstance(value, dict):
        return [(name, comparable(member, name)) for name, member in sorted(value.items())]
    return [comparable(item) for item in value] if isinstance(value, list) else value


def cell(text):
    """tcgd guards "-inf" from spreadsheets with an apostrophe, and may write a number's digits otherwise."""
    try:
        return repr(float(text.lstrip("'"))) if "." in text or "e" in text or "inf" in text else text
    except ValueError:
        return text


def table(folder):
    (file,) = folder.glob("*.csv")
    with file.open(newline="") as text:
        rows = list(csv.reader(text))
    return file.name, rows[:1], comparable([dict(zip(rows[0], map(cell, row), strict=True)) for row in rows[1:]])


@needs_peer
@pytest.mark.parametrize("group", ["values", "rules", "runs", "damage", "usage"])
def test_it_answers_as_the_real_tool_does(module_work, corpus, theirs, group):
    for line in corpus[group]:
        number, status, printed = theirs[line]
        result = module_work.execute("tcgd-tensor", *words(line, f"ours/{number}"))
        assert result.status == status, f"{line}: {result}"
        if status == 2:
            assert result.stderr.startswith("tcgd-tensor: error: "), line
        elif line.startswith("summary"):
            assert result.stdout == printed
        else:
            ours, peer = module_work / f"ours/{number}", module_work / f"peer/{number}"
            assert result.stdout.split("\n")[0].split(": ")[-1] == printed.split("\n")[0].split(": ")[-1], line
            assert sorted(result.stdout.replace("/ours/", "/peer/").splitlines()[-4:]) == sorted(
                printed.splitlines()[-4:]
            )
            mine, real = (json.loads((folder / "report.json").read_text()) for folder in (ours, peer))
            for row, other in zip(*(report.get("observation_comparisons", []) for report in (mine, real)), strict=True):
                assert comparable(row) == comparable(other), f"{line}: {row['name']}"
            assert comparable(mine) == comparable(real), line
            assert table(ours) == table(peer), line


@needs_peer
def test_the_corpus_covers_every_rule_dtype_and_status(module_work, corpus, theirs):
    rows = [
        row
        for line in corpus["rules"] + corpus["values"]
        for row in json.loads((module_work / f"peer/{theirs[line][0]}/report.json").read_text())[
            "observation_comparisons"
        ]
    ]
    assert {row["reference_dtype"] for row in rows} == {"", *(f"torch.{dtype}" for dtype in LEGACY_DTYPES)}
    shapes = {(row["kind"], row["mismatch_count"] is None, row["first_mismatch_index"] is None) for row in rows}
    assert shapes == {
        *((kind, True, True) for kind in ("reference_only", "candidate_only", "metadata", "value", "payload")),
        ("match", False, True),
        ("value", False, True),
        ("value", False, False),
    }
    assert 2**64 - 1 in [row["max_abs_error"] for row in rows]
    for group in "runs", "damage", "usage":
        assert {theirs[line][1] for line in corpus[group]} == {0, 1, 2}


def test_a_report_folder_is_replaced_only_on_request(work):
    write_legacy(work / "run", {"p": [Seen("=1+1\x1b[2J", X)]})
    command = ["tcgd-tensor", "compare-runs", "run", "run", "--output", "out/deep"]
    result = work.execute(*command)
    assert result.status == 0 and "\x1b" not in result.stdout
    assert "p,p,'=1+1" in (work / "out/deep/observations.csv").read_text()
    for name in "pools.csv", "mine.txt":
        (work / "out/deep" / name).touch()
    assert "--overwrite" in work.execute(*command).expect("error").stderr
    assert work.execute(*command, "--overwrite", "--only-changed").status == 0
    sizes = {file.name: file.stat().st_size > 0 for file in (work / "out/deep").iterdir()}
    assert sizes == {
        "mine.txt": False,
        "observations.csv": False,
        **{f"report.{x}": True for x in ("txt", "json", "html")},
    }
