"""`print`, `stats`, `hist`, `heatmap`, `save` and `diff` on recordings and on other tools' files."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import PRELUDE, TRAIN, assert_fields, columns
from tensor_bundles import Seen, write_legacy

pytestmark = pytest.mark.fork_server

#: gate:out in step 0.
GATE = np.arange(18, dtype=np.float32).reshape(3, 6)


@pytest.fixture(scope="module")
def stored(module_work):
    module_work.write(TRAIN)
    module_work.run("record good.tcgd --full").expect("clean")
    module_work.run("record bad.tcgd --full", args=["huge", "2"])
    module_work.run("record digests.tcgd").expect("clean")
    (module_work / "dumps").mkdir()
    np.save(module_work / "dumps/gate.npy", GATE.astype(np.float64))
    np.savez(module_work / "dumps/fused.npz", both=np.concatenate([-GATE, GATE], axis=1)[None])
    return module_work


def test_a_probe_in_a_step(stored):
    answer = stored.query("print", "--step", "1", "good.tcgd", "gate:out[1]")
    assert answer["values"] == (2 * GATE[1]).tolist()
    assert_fields(answer["place"], step=1, phase="forward", call=0)
    assert stored.query("print", "good.tcgd", "gate")["values"] == (5 * GATE).tolist()
    assert "gate:out (step 4, forward) float32[3, 6]\n" in stored.tcgd("print", "good.tcgd", "gate").stdout


def test_statistics_need_only_digests(stored):
    rows = stored.query("stats", "digests.tcgd", "gate", "--step", "2")["stats"]
    assert {"gate:in", "gate:out", "gate:grad_out"} <= {row["probe"] for row in rows}
    assert_fields(next(row for row in rows if row["probe"] == "gate:out"), step=2, max=51, mean=25.5)
    assert_fields(stored.query("stats", "good.tcgd", "gate:out[0]", "--step", "2")["stats"][0], step=2, max=15)


def test_pictures_and_saving(stored, work):
    rows = stored.query("heatmap", "bad.tcgd", "gate:out", "--step", "2")["rows"]
    assert rows[1]["cells"] == [18, 21, 1e6, 27, 30, 33]
    assert sum(part["count"] for part in stored.query("hist", "dumps", "gate")["bins"]) == 18
    stored.tcgd("save", "good.tcgd", "gate:out[:, 1]", work / "a.npy", "--step", "3").expect("clean")
    assert np.load(work / "a.npy").tolist() == (4 * GATE[:, 1]).tolist()


def test_files_and_folders(stored):
    assert stored.query("print", "dumps/gate.npy")["values"] == GATE.tolist()
    assert stored.query("print", "dumps", "gate:out[2, 5]")["values"] == 17
    assert columns(stored.query("stats", "dumps")["stats"], "probe", "min") == [("fused.both", -17), ("gate", 0)]
    answers = stored.repl(commands=["open dumps", "print gate[0, 1]", "open good.tcgd", "print gate[0, 1]"]).answers
    assert [answer["values"] for answer in answers[:2]] == [1, 5]


def test_a_large_tensor_is_shown_at_its_nan(work):
    values = np.zeros((100, 100), np.float32)
    values[70, 40] = np.nan
    save_file({"w": values}, work / "a.safetensors")
    assert "nan" in work.tcgd("print", "a.safetensors").expect("clean").stdout


def test_diff_of_two(stored):
    assert stored.query("diff", "good.tcgd", "bad.tcgd", "gate:out", "--step", "1")["bad_count"] == 0
    answer = stored.query("diff", "good.tcgd", "bad.tcgd", "gate:out[1]", "--step", "2")
    assert_fields(answer, bad_count=1, first_index=8, seen=6, max_abs_error=1e6 - 24)
    assert_fields(answer["worst"][0], value=1e6, reference_value=24)
    assert stored.query("diff", "good.tcgd", "good.tcgd", "gate", "--step", "0=2")["rel_l2"] == pytest.approx(2)
    rows = stored.query("diff", "good.tcgd", "bad.tcgd", "gate", "--step", "2", "--heatmap")["rows"]
    assert rows[1]["cells"] == [0, 0, 1e6 - 24, 0, 0, 0]


def test_diff_across_names_shapes_and_dtypes(stored):
    assert_fields(stored.query("diff", "dumps", "good.tcgd", "gate", "--step", "0"), bad_count=0, seen=18)
    assert stored.query("diff", "dumps/gate.npy", "dumps/gate.npy")["bad_count"] == 0
    for part, count in ("6:", 0), (":6", 18):
        answer = stored.query("diff", "dumps", "good.tcgd", f"fused.both[:, :, {part}]", "gate", "--step", "0")
        assert_fields(answer, bad_count=count, seen=18)


def test_calls_ranks_and_labels(work):
    work.write(PRELUDE, "twice = nn.ReLU()\nnn.Sequential(twice, nn.Threshold(5, 7), twice)(torch.ones(1))")
    work.run("record calls.tcgd --full").expect("clean")
    assert work.query("print", "calls.tcgd", "0:out")["values"] == [1]
    assert work.query("print", "calls.tcgd", "0:out", "--call", "1")["values"] == [7]
    for rank in range(2):
        points = {label: [Seen("x", GATE + rank + 10 * i)] for i, label in enumerate(["warm", "cold"])}
        write_legacy(work / f"group/r{rank}", points, rank=rank, world_size=2)
    assert work.query("print", "group", "x[0, 0]", "--rank", "1", "--step", "warm")["values"] == 1
    assert work.query("print", "group", "x[0, 0]")["values"] == 10


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("print digests.tcgd gate:out", "`record --full` keeps the values"),
        ("print good.tcgd gate:out --step 9", "no point '9'; they go from 0 to 4"),
        ("print good.tcgd gate:out --call 1", "no call 1 of gate:out in any step"),
        ("print good.tcgd gate:out --rank 1", "no rank 1"),
        ("print good.tcgd gaet:out", "did you mean gate:out?"),
        ("print good.tcgd *:out", "name one, such as"),
        ("print dumps gate --step 1", "dumps has no steps"),
        ("diff dumps good.tcgd fused.both gate", "the candidate is float32[3, 6] and the reference float32[1, 3, 12]"),
        ("diff good.tcgd gate:out", "name two recordings or files"),
        ("save dumps gate dumps/gate.npy --force", "is an input"),
    ],
)
def test_what_cannot_be_shown(stored, line, cause):
    assert cause in stored.tcgd(*line.split()).expect("error").stderr
