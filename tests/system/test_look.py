"""hist, heatmap, diff, trend and save, against NumPy; and rules on slices and attributes."""

import numpy as np
import pytest
import safetensors.torch
import torch

from harness import DTYPES, PRELUDE, TRAIN, assert_fields, columns

pytestmark = pytest.mark.fork_server

UTF8, ASCII = {"LC_ALL": "C.UTF-8"}, {"LC_ALL": "C"}

#: `layer:out` is [4, 6, 50, 70] and grows 10x a step. An argument spoils step 8, in channel 2 of samples 1 and 3.
IMAGES = """
import numpy as np


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1))
        for dtype in DTYPES:
            setattr(self, "of_" + dtype, torch.arange(12).view(3, 4).to(getattr(torch, dtype)).t())
        self.scalar, self.empty = torch.tensor(2.5), torch.zeros(0, 3)

    def forward(self, x):
        y = x * 10.0**step
        if step == 8:
            np.save("good.npy", y)
            if len(sys.argv) > 1:
                y[1, 2, 10:12, 5] += 1e9
                y[3, 2, 49, 69] = float("nan")
                y[3, 2, 0, 0] = -float("inf")
            np.save("bad.npy", y)
        return y


model = nn.Sequential()
model.add_module("layer", Layer())
x = torch.randn(4, 6, 50, 70)
for step in range(9):
    model(x)
"""


@pytest.fixture(scope="module")
def images(module_work):
    module_work.write(PRELUDE, f"{DTYPES = }", IMAGES)
    module_work.run("record full.tcgd --full --steps 8:").expect("clean")
    module_work.run("record digests.tcgd").expect("clean")
    both = "break divergence", "run", "dump stop.tcgd"
    module_work.run("reference full.tcgd", *both, args=["bad"]).expect("stopped")
    small = "set evidence 64K", "set statistics 1", "break divergence", "run", "dump small.tcgd"
    module_work.run("reference digests.tcgd", *small, args=["bad"]).expect("stopped")
    module_work.good, module_work.bad = (np.load(module_work / f"{name}.npy") for name in ("good", "bad"))
    return module_work


@pytest.mark.parametrize(("selector", "index"), [("", ...), ("[3, ::-2, 0]", np.s_[3, ::-2, 0])])
def test_hist_agrees_with_numpy(images, selector, index):
    values = images.bad[index].astype("float64")
    answer = images.query("hist", "stop.tcgd", f"layer:out{selector}", "--bins", 10)
    counts, edges = np.histogram(values[np.isfinite(values)], 10)
    assert [row["count"] for row in answer["bins"]] == counts.tolist()
    assert [row["low"] for row in answer["bins"]] == pytest.approx(edges[:-1].tolist())
    assert_fields(answer, nan=np.isnan(values).sum(), neg_inf=np.isneginf(values).sum(), seen=values.size)


def test_hist_of_magnitudes_integers_and_nothing(images):
    finite = np.abs(images.bad[np.isfinite(images.bad)].astype("float64"))
    answer = images.query("hist", "stop.tcgd", "--log")
    assert [row["count"] for row in answer["bins"]] == np.histogram(np.log10(finite), 16)[0].tolist()
    assert columns(images.query("hist", "stop.tcgd", "layer.of_bool:attr")["bins"], "low", "count") == [(0, 1), (1, 11)]
    assert columns(images.query("hist", "stop.tcgd", "layer.scalar:attr")["bins"], "low", "count") == [(2.5, 1)]
    assert images.query("hist", "stop.tcgd", "layer.empty:attr")["bins"] == []


def test_a_lone_outlier_gets_a_bar(images):
    lines = images.tcgd("hist", "stop.tcgd", env=UTF8).stdout.splitlines()
    assert lines[-1].split() == ["NaN", "1", "▏"] and "█" * 40 in "".join(lines)


def test_heatmap_says_which_rows_and_channels(images):
    answer = images.query("heatmap", "stop.tcgd")
    assert [axis["runs"] for axis in answer["axes"]] == [[[3, 3]], [[2, 2]], [[0, 0], [49, 49]], [[0, 0], [69, 69]]]
    assert_fields(answer, bad_count=2, across=3, cell_rows=50, cell_columns=2)
    blocks = np.abs(images.bad).reshape(24, 50, 35, 2).max(axis=(1, 3))
    assert answer["rows"][0]["cells"] == blocks[0].tolist()
    assert answer["rows"][20]["cells"] == ["-inf", *blocks[20, 1:-1].tolist(), "nan"]
    for env in UTF8, ASCII:
        text = images.tcgd("heatmap", "stop.tcgd", env=env).stdout
        row = next(line for line in text.splitlines() if line.startswith("  [3, 2, 0, 0]")).split()[-1]
        assert (row[0], row[-1], len(row)) == ("-", "N", 35) and "dimension 1: 2 (1 of 6)" in text
        assert text.isascii() == (env is ASCII)


@pytest.mark.parametrize(
    "probe", ["layer.scalar:attr", "layer.empty:attr", "layer.of_complex64:attr", "layer:out[0, 0, 0, 0]"]
)
@pytest.mark.parametrize("command", ["hist", "heatmap"])
def test_odd_tensors_are_drawn(images, command, probe):
    assert images.tcgd(command, "stop.tcgd", probe).expect("clean").stdout.startswith(probe.partition("[")[0])


def test_diff_lists_the_worst_elements(images):
    answer = images.query("diff", "stop.tcgd")
    places = np.flatnonzero(images.bad.view("uint32") != images.good.view("uint32")).tolist()
    assert_fields(answer, bad_count=4, first_index=places[0], estimated=False)
    assert [entry["error"] for entry in answer["worst"][:2]] == ["nan", "inf"]
    assert sorted(entry["index"] for entry in answer["worst"]) == places
    finite = np.isfinite(images.bad)
    errors = (images.bad.astype("float64") - images.good)[finite]
    assert answer["rel_l2"] == pytest.approx(
        np.linalg.norm(errors) / np.linalg.norm(images.good[finite].astype("float64"))
    )
    assert_fields(images.query("diff", "stop.tcgd", "[0]"), bad_count=0, seen=21000)
    assert images.query("heatmap", "stop.tcgd", "--diff")["axes"] == answer["axes"]
    assert "dimension 0: 1, 3 (2 of 4)" in images.tcgd("diff", "stop.tcgd").stdout
    assert "only the stop's own tensor" in images.tcgd("diff", "stop.tcgd", "layer:in").expect("error").stderr


def test_digests_and_partial_evidence_say_what_they_are(images):
    assert_fields(images.query("diff", "small.tcgd"), estimated=True, identical=False)
    assert "--full" in images.tcgd("heatmap", "small.tcgd", "--diff").expect("error").stderr
    for command in "hist", "heatmap":
        assert "Partial: only 16384 of 84000" in images.tcgd(command, "small.tcgd").stdout
    assert "set evidence" in images.tcgd("save", "small.tcgd", "part.npy").expect("error").stderr


def test_trend_shows_growth(images):
    def points(bundle, *options):
        return images.query("trend", bundle, "layer:out", *options)["trends"][0]["points"]

    assert columns(points("stop.tcgd"), "step", "nonfinite") == [(0, False), (4, False), (8, True)]
    largest = float(np.abs(images.good).max()) / 1e8
    assert [point["value"] for point in points("small.tcgd")[:8]] == pytest.approx([largest * 10**n for n in range(8)])
    assert columns(points("digests.tcgd", "--last", 2, "--field", "zeros"), "step", "value") == [(7, 0), (8, 0)]
    text = images.tcgd("trend", "small.tcgd", env=UTF8).stdout
    assert "▁▁▂▃▄▅▆▇!" in text and "grew" in text and "layer:in" in text
    assert "not 'size'" in images.tcgd("trend", "stop.tcgd", "--field", "size").expect("error").stderr


@pytest.mark.parametrize("dtype", DTYPES)
def test_save_is_read_by_the_real_libraries(images, dtype):
    probe, expected = f"layer.of_{dtype}:attr", torch.arange(12).view(3, 4).to(getattr(torch, dtype)).t()
    widened = dtype.startswith(("bfloat", "float8"))
    assert ("widened" in images.tcgd("save", "stop.tcgd", probe, f"{dtype}.npy").expect("clean").stdout) == widened
    np.testing.assert_array_equal(
        np.load(images / f"{dtype}.npy"), (expected.float() if widened else expected).numpy(), strict=True
    )
    result = images.tcgd("save", "stop.tcgd", probe, f"{dtype}.safetensors")
    if dtype == "complex128":
        assert "use .npy" in result.expect("error").stderr
    else:
        saved = safetensors.torch.load_file(images / f"{dtype}.safetensors")[probe]
        assert saved.dtype == expected.dtype and saved.view(torch.uint8).equal(expected.contiguous().view(torch.uint8))


def test_save_slices_and_overwrites_only_by_force(images):
    images.tcgd("save", "stop.tcgd", "[3, :, ::-7, 0]", "slice.npy").expect("clean")
    assert "--force" in images.tcgd("save", "stop.tcgd", "slice.npy").expect("error").stderr
    np.testing.assert_array_equal(np.load(images / "slice.npy"), images.bad[3, :, ::-7, 0], strict=True)
    images.tcgd("save", "stop.tcgd", "slice.npy", "--force", "--reference").expect("clean")
    np.testing.assert_array_equal(np.load(images / "slice.npy"), images.good, strict=True)
    images.tcgd("save", "stop.tcgd", "layer.scalar:attr", "scalar.npy").expect("clean")
    assert np.load(images / "scalar.npy").shape == ()
    assert ".npy or .safetensors" in images.tcgd("save", "stop.tcgd", "x.pt").expect("error").stderr


CACHE = """
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.cache = torch.full((2, 6, 4), float("nan"))
        self.layers = [torch.zeros(2), {"k": torch.zeros(2)}]

    def forward(self, x):
        self.cache[:, step] = x
        if step == 4:
            self.cache[1, 0, 3] = 7
            self.layers[1]["k"] += 1
        padded = torch.cat([x, torch.full((1, 4), float("nan"))])
        padded[1, 2] = torch.nan if step == 5 else 0
        return padded


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.attn, self.store = nn.Linear(4, 4), Attention(), nn.Module()
        self.store.total = torch.zeros(1)

    def forward(self, x):
        self.store.total += step == 3
        return self.attn(self.fc(x))[:1]


model = Model()
with torch.inference_mode():
    for step in range(6):
        model(torch.randn(2, 4))
"""


def test_rules_on_slices_and_attributes(work):
    work.write(PRELUDE, CACHE)
    result = work.run(
        "watch attn.cache:attr[:, 0]",
        "watch attn.layers:attr",
        "watch store.total:attr",
        "break nonfinite attn:out[:2]",
        "check attn.cache:attr[:, :2] nan == 0 || step == 0",
        "watch attn.cache:attr[1, 0] if max > prev.max",
        "watch attn:out[9] if nan > 0",
        options=["--keep-going", "--no-dump"],
    )
    assert columns(result.stops, "rule", "probe", "step", "first_index") == [
        (3, "store.total:attr", 3, None),
        (1, "attn.cache:attr", 4, None),
        (2, "attn.layers:attr.1.k", 4, None),
        (4, "attn:out", 5, 6),
    ]
    assert "Rule 6 fired here too" in result.stderr and "attn:out has 1 " in result.stderr
    assert result.report["doubts"] == ["rule 7: nothing that it matches could be judged: see `info coverage`"]


def test_attributes_are_recorded_only_when_asked_for(work):
    work.write(PRELUDE, CACHE)
    result = work.run("record plain.tcgd", "log attn.cache every 100", "run", "record all.tcgd *:attr", "run")
    assert [stop["rule"] for stop in result.stops] == [0]
    assert "attn.cache:attr" in result.stderr

    def recorded(bundle):
        return {row["probe"] for row in work.query("info", "probes", bundle)["probes"] if "step" in row}

    assert not [name for name in recorded("plain.tcgd") if ":attr" in name]
    assert recorded("all.tcgd") == {"attn.cache:attr", "attn.layers:attr.0", "attn.layers:attr.1.k", "store.total:attr"}


def test_a_watch_on_an_attribute_can_be_set_at_a_stop(work):
    work.write(PRELUDE, CACHE)
    result = work.run(
        "break step 1", "run", "watch attn.cache:attr[:, 0]", "continue", "print attn.cache:attr[1, 0, 3] --json"
    )
    assert result.stops[-1]["step"] == 4 and result.answers[0]["values"] == 7


def test_slices_are_refused_where_they_mean_nothing(work):
    work.write(TRAIN)
    for command in "break divergence gate:out[0]", "log gate:out[0]", "watch gate:out[0] if l2 > ref.l2":
        assert "slice" in work.run(command).expect("error").stderr
