"""A mistake gets one clear line and status 2, before the program starts."""

import json
import os
import random
import shutil

import pytest

from harness import PRELUDE, assert_fields

pytestmark = pytest.mark.fork_server

MARKER = "touch", "started"


def assert_refused(work, result, *texts):
    __tracebackhide__ = True
    result.expect("error")
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert result.stderr.startswith("tcgd: ")
    for text in texts:
        assert text in result.stderr
    assert result.stdout == ""
    assert not (work / "started").exists()


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("wach x:out", "watch"),
        ("frobnicate", "help"),
        ("info", "probes"),
        ("info probs", "probes"),
        ("set evidnce 1M", "evidence"),
        ("break nonfinit", "nonfinite"),
        ("break nan", "nonfinite"),
        ("break nonfinite --strct", "--strict"),
        ("break nonfinite a b", "column 19"),
        ("break", "usage"),
        ("break divergence", "reference"),
        ("break step", "usage"),
        ("break step -1", "'-1'"),
        ("break step 1.5", "'1.5'"),
        ("break step 99999999999999999999", "whole number"),
        ("watch", "usage"),
        ("watch x:outt", "out"),
        ("watch x:out absmax > 1", "column 13"),
        ("watch x:out if", "column 15"),
        ("watch x:out if absmx > 1", "column 16"),
        ("watch x:out if absmx > 1", "absmax"),
        ("watch größe:out if absmx > 1", "column 20"),
        ("watch x:out if max >", "column 21"),
        ("watch x:out if max = 1", "=="),
        ("watch x:out if (max > 1", "')'"),
        ("watch x:out if max > 1)", "column 23"),
        ("watch x:out if max > 1 & min < 0", "column 24"),
        ("watch x:out if 0 < max < 1", "&&"),
        ("watch x:out if max > 1e999", "column 22"),
        ("watch x:out if max > 1k", "column 22"),
        ("watch x:out if prev.prev.max > 1", "column 21"),
        ("watch x:out if max > ref.max", "reference"),
        pytest.param("watch x:out if " + "(" * 5000 + "1" + ")" * 5000, "nested", id="deep"),
        pytest.param("watch x:out if " + "1 + " * 5000 + "1", "terms", id="wide"),
        pytest.param("watch " + "x" * 5000, "longer", id="long"),
        ("watch 'x:out", "column 7"),
        ("check x:out", "usage"),
        ("log x:out every 0", "'0'"),
        ("log x:out each 2", "every"),
        ("delete one", "'one'"),
        ("delete 7", "7"),
        ("enable 7", "7"),
        ("continue", "run"),
        ("print", "no stop"),
        ("where", "no stop"),
        ("dump bug.tcgd", "no process"),
        ("set evidence lots", "'lots'"),
        ("set evidence -1", "'-1'"),
        ("set seed x", "'x'"),
        ("set deterministic maybe", "'maybe'"),
        ("record", "usage"),
        ("record ''", "empty"),
        ("record missing/new.tcgd", "missing"),
        ("record new.tcgd --steps 3", "A:B"),
        ("record new.tcgd --steps 3:3", "'3'"),
        ("record new.tcgd --steps", "--steps"),
        ("record new.tcgd --ful", "--full"),
        ("reference missing.tcgd", "missing.tcgd"),
        ("reference x.tcgd --rel-l2 -1", "--rel-l2"),
        ("reference x.tcgd --rtol nan", "--rtol"),
        ("reference x.tcgd --noise x.tcgd", "second"),
        ("source missing.txt", "missing.txt"),
        ("help wach", "watch"),
    ],
)
def test_a_wrong_command(work, command, text):
    result = work.run(command, program=MARKER)
    assert_refused(work, result, text)
    assert len(result.report["errors"]) == 1
    assert os.listdir(work.path) == []


@pytest.mark.parametrize(
    "command",
    ["prnt", "watch x if absmx > 1", "print [1:2:3:4]", "dump missing/bug.tcgd", "reference missing.tcgd", "where x"],
)
def test_a_wrong_command_after_run_is_found_before_it(work, command):
    assert_refused(work, work.run("run", command, program=MARKER))


@pytest.mark.parametrize(
    ("argv", "text"),
    [
        (["run"], "no program"),
        (["run", "--bogus", "--", *MARKER], "--bogus"),
        (["run", "-ex"], "-ex"),
        (["run", "--seed", "x", "--", *MARKER], "--seed"),
        (["run", "-x", "missing.txt", "--", *MARKER], "missing.txt"),
        (["run", "-x", ".", "--", *MARKER], "directory"),
        (["run", "--json", "missing/out.json", "--", *MARKER], "missing/out.json"),
        (["run", "--", "./missing"], "./missing"),
        (["rnu"], "run"),
        (["watch", "x"], "tcgd run"),
        (["stats"], "BUNDLE"),
        (["gdb", "--bogus"], "--install"),
    ],
)
def test_a_wrong_command_line(work, argv, text):
    assert_refused(work, work.tcgd(*argv), text)


def test_json_without_its_file_does_not_destroy_the_program(work):
    script = work.write("#!/bin/sh\ntouch started\n", name="train.sh")
    assert_refused(work, work.tcgd("run", "--json", "./train.sh"), "no program")
    assert script.read_text() == "#!/bin/sh\ntouch started\n"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"# rules\nbreak nonfinite\nwach x\n", "rules.txt:3"),
        (b"source rules.txt\n", "itself"),
        ("break nonfinite\n".encode("utf-16"), "it is not UTF-8 text"),
        (b"\xff\x1b[2J\n", "unknown command"),
    ],
)
def test_a_wrong_file_of_commands(work, content, text):
    (work / "rules.txt").write_bytes(content)
    result = work.run(options=["-x", "rules.txt"], program=MARKER)
    assert_refused(work, result, text)
    assert "\x1b" not in result.stderr


def test_too_many_rules(work):
    assert_refused(work, work.run(*["watch x"] * 1000, program=MARKER), "rules")


def test_force_replaces_nothing_but_a_bundle(work):
    notes = work.write("mine", name="folder/notes.txt")
    for path in "folder", "folder/notes.txt":
        assert_refused(work, work.run(f"record {path} --force", program=MARKER), "not a tcgd bundle")
    assert notes.read_text() == "mine"


@pytest.fixture(scope="module")
def originals(module_work):
    module_work.write(
        PRELUDE,
        "model = nn.Linear(4, 4)",
        "for step in range(6): model(torch.full((4,), step + float(*sys.argv[1:])))",
    )
    commands = "record good.tcgd --full", "break step 5", "run", "dump dump.tcgd", "continue"
    module_work.run(*commands).expect("stopped")
    return module_work.path


@pytest.fixture
def bundles(work, originals):
    """A folder with its own train.py, good.tcgd and dump.tcgd."""
    shutil.copytree(originals, work.path, dirs_exist_ok=True)
    return work


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def edit_manifest(bundle, **changes):
    path = bundle / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def replace_log(bundle, make):
    log = bundle / "rank-0/log"
    make(log, log.rename(bundle.parent / "outside"))


DAMAGE = {
    "no manifest": (lambda bundle: (bundle / "manifest.json").unlink(), "not a tcgd bundle"),
    "cut manifest": (lambda bundle: os.truncate(bundle / "manifest.json", 20), "damaged"),
    "manifest is a list": (lambda bundle: (bundle / "manifest.json").write_text("[]"), "not a tcgd bundle"),
    "other format": (lambda bundle: edit_manifest(bundle, format="zarr"), "not a tcgd bundle"),
    "newer version": (lambda bundle: edit_manifest(bundle, format_version=999), "newer"),
    "plain file": (lambda bundle: (shutil.rmtree(bundle), bundle.write_text("Some notes.")), "not a tcgd bundle"),
    "no part manifest": (lambda bundle: (bundle / "rank-0/manifest.json").unlink(), "manifest.json"),
    "no log": (lambda bundle: (bundle / "rank-0/log").unlink(), "log"),
    "flipped frame": (lambda bundle: flip(bundle / "rank-0/log", 1), "damaged"),
    "flipped payload": (lambda bundle: flip(bundle / "rank-0/log", 1500), "damaged"),
    "foreign log": (lambda bundle: (bundle / "rank-0/log").write_text("Some other log.\n" * 99), "damaged"),
    "log is a link": (lambda bundle: replace_log(bundle, lambda log, outside: log.symlink_to(outside)), "log"),
    "log is a pipe": (lambda bundle: replace_log(bundle, lambda log, _: os.mkfifo(log)), "log"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_foreign_bundle_is_named(bundles, damage):
    spoil, text = DAMAGE[damage]
    spoil(bundles / "good.tcgd")
    assert_refused(bundles, bundles.run("reference good.tcgd", program=MARKER), "good.tcgd", text)
    assert_refused(bundles, bundles.tcgd("stats", "good.tcgd"), "good.tcgd", text)


def test_a_dump_is_no_reference(bundles):
    assert_refused(bundles, bundles.run("reference dump.tcgd", program=MARKER), "not a recording")


@pytest.mark.parametrize("order", [1, -1])
def test_the_reference_cannot_be_recorded_over(bundles, order):
    commands = ["reference good.tcgd", "record ./good.tcgd/ --force"][::order]
    assert_refused(bundles, bundles.run(*commands, program=MARKER), "reference")
    assert bundles.query("info", "coverage", "good.tcgd")["steps"] == 6


def test_a_dump_is_not_overwritten_without_force(bundles):
    assert_refused(bundles, bundles.run("run", "dump dump.tcgd", program=MARKER), "--force")


def test_a_log_cut_anywhere_opens_as_incomplete(bundles):
    log, steps = bundles / "good.tcgd/rank-0/log", []
    for size in range(log.stat().st_size - 1, 0, -97):
        os.truncate(log, size)
        result = bundles.tcgd("info", "coverage", "good.tcgd", "--json")
        assert (result.status, "incomplete" in result.stderr) == (0, True)
        steps.append(result.answers[0]["steps"])
        assert result.answers[0]["observations"] in (2 * steps[-1] - 1, 2 * steps[-1])
    assert steps == sorted(steps, reverse=True)
    assert set(steps) >= set(range(6))


def test_a_cut_reference_is_inconclusive(bundles):
    log = bundles / "good.tcgd/rank-0/log"
    os.truncate(log, log.stat().st_size // 2)
    assert "incomplete" in bundles.run("reference good.tcgd").expect("inconclusive").stderr


def test_damaged_values_of_a_reference_are_not_believed(bundles):
    for blob in bundles.path.glob("good.tcgd/*/blobs/*"):
        flip(blob, 0)
    result = bundles.run("reference good.tcgd", args=[0.5])
    assert_fields(result.stop, probe=":in", step=0, first_index=None)
    assert "damaged" in result.stderr


def test_any_flipped_bit_of_a_dump_is_noticed(bundles):
    chance = random.Random(0)
    for path in bundles / "dump.tcgd/rank-0/log", *bundles.path.glob("dump.tcgd/*/blobs/*"):
        size = path.stat().st_size
        for offset in chance.sample(range(size), min(size, 40)):
            flip(path, offset)
            result = bundles.tcgd("print", "dump.tcgd")
            assert_refused(bundles, result, "damaged")
            flip(path, offset)
