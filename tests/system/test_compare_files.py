"""Other tools' files as either side of `compare`, and as the reference."""

import os
import pty
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

from browser import needs_browser, show_page
from harness import DTYPES, PRELUDE, assert_fields, columns
from tensor_bundles import Seen, pickled_tensor, write_legacy, write_torch

pytestmark = pytest.mark.fork_server

X = np.arange(1, 13, dtype=np.float32).reshape(3, 4)

#: It saves its modules' outputs by hooks, as people do. With an argument, `second` is slightly off.
INFER = """
model = nn.Sequential()
for name in "first", "second", "third":
    model.add_module(name, nn.Linear(4, 4))
outputs = {}
for name, module in reversed(list(model.named_children())):
    outputs["net." + name] = None
    module.register_forward_hook(lambda _, x, y, name=name: outputs.update({"net." + name: y.detach()}))
model.second.bias.data[3] += 0.01 * len(sys.argv[1:])
model(torch.randn(2, 4))
"""

SAVE = """
import argparse
import collections
import datetime
import pathlib

import numpy as np
import safetensors.torch

torch.save(outputs, "outputs.pt")
torch.save(outputs | {"net.fourth": torch.ones(1)}, "surplus.pt")
base = torch.arange(24.0).view(4, 6)
flat = {name: base.to(getattr(torch, name)) for name in DTYPES if name != "complex128"}
views = {"transposed": base.t(), "sliced": base[1:, ::2], "expanded": base[0].expand(2, 6), "scalar": base[2, 2]}
views |= {"empty": base[:0], "parameter": nn.Parameter(base)}
nested = {"model": model.state_dict(), "views": views, 7: [base, (base + 1,)]}
torch.save(flat | nested | {"epoch": 3, "options": argparse.Namespace(lr=0.1), "size": base.shape}, "all.pt")
flat |= {f"model.{name}": tensor for name, tensor in model.state_dict().items()}
flat |= {f"views.{name}": tensor for name, tensor in views.items()} | {"7.0": base, "7.1.0": base + 1}
safetensors.torch.save_file({name: tensor.detach().contiguous().clone() for name, tensor in flat.items()}, "all.st")
torch.save(base, "one.pt")
optimizer = torch.optim.Adam(model.parameters())
arrays = {"plain": base.numpy() - 9, "fortran": base.numpy().T, "swapped": base.numpy().astype(">f8")}
arrays |= {"scalar": np.array(7), "empty": np.zeros((0, 2), "u1"), "rng.1": np.random.get_state()[1]}
checkpoint = {name: array for name, array in arrays.items() if name != "rng.1"} | {
    "rng": np.random.get_state(),
    "optimizer": optimizer.state_dict(),
    "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]).state_dict(),
    "outputs": collections.defaultdict(list, fc=[base]),
    "recent": collections.deque([base], maxlen=3),
    "options": argparse.Namespace(folder=pathlib.Path("a"), weight=base, frozen={"a"}, layers=range(2)),
    "notes": [torch.__version__, datetime.datetime.now(), np.float32(1), np.array(["a"]), b"", 1j, 1 << 70],
}
np.savez("checkpoint.npz", **arrays, **dict.fromkeys(["outputs.fc.0", "recent.0", "options.weight"], base.numpy()))
for protocol in 2, 3, 4, 5:
    torch.save(checkpoint, f"checkpoint-{protocol}.pt", pickle_protocol=protocol)
torch.save(base, "protocol-1.pt", pickle_protocol=1)
torch.save({"a": base.untyped_storage()}, "storage.pt")
torch.save({"a": np.array([None], object)}, "objects.pt")
torch.save(nn.Linear(1, 1), "module.pt")
torch.save(base, "old.pt", _use_new_zipfile_serialization=False)
torch.save(flat["complex64"].conj(), "lazy.pt")
loop = [base]
loop.append(loop)
torch.save(loop, "loop.pt")


class Harmful:
    def __reduce__(self):
        return os.mkdir, ("harmed",)


torch.save({"a": base, "b": Harmful()}, "harmful.pt")
"""


@pytest.fixture(scope="module")
def saved(module_work):
    module_work.write(PRELUDE, INFER, f"{DTYPES = }", SAVE)
    module_work.run("record run.tcgd").expect("clean")
    module_work.write(PRELUDE, INFER)
    return module_work


def test_torch_save_is_read_as_safetensors_is(saved):
    answer = saved.query("compare", "all.st", "all.pt")
    assert answer["result"] == "match" and answer["counts"]["none"] == len(DTYPES) - 1 + 6 + 6 + 2


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_checkpoint_with_the_usual_things_beside_its_tensors(saved, protocol):
    answer = saved.query("compare", "checkpoint.npz", f"checkpoint-{protocol}.pt")
    assert answer["result"] == "match" and answer["counts"]["none"] == 9


def test_torch_save_with_the_oldest_protocol(saved):
    assert saved.query("compare", "one.pt", "protocol-1.pt")["result"] == "match"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("harmful.pt", "posix.mkdir, which is refused"),
        ("module.pt", "torch.nn.modules.linear.Linear"),
        ("old.pt", "before PyTorch 1.6"),
        ("lazy.pt", "resolve_conj"),
        ("loop.pt", "hold themselves"),
        ("storage.pt", "a is a storage"),
        ("objects.pt", "a: its dtype, Python objects,"),
    ],
)
def test_a_file_that_is_more_than_data_is_refused(saved, name, cause):
    assert cause in saved.tcgd("report", name).expect("error").stderr
    assert not (saved / "harmed").exists()


def test_a_damaged_archive_is_an_error_or_reads_the_same(saved, work):
    np.savez_compressed(work / "sound.npz", a=X, b=X.T)
    random = np.random.default_rng(0)
    for sound in saved / "outputs.pt", work / "sound.npz":
        data = sound.read_bytes()
        for place in random.integers(len(data), size=60).tolist():
            (work / "bad").write_bytes(
                data[:place] + (bytes([data[place] ^ 255]) + data[place + 1 :]) * (place % 4 > 0)
            )
            result = work.tcgd("compare", sound, "bad", "--json")
            assert result.status == 2 or result.answers[0]["counts"]["values"] == 0, result


def test_a_tensor_must_lie_inside_its_storage(saved, work):
    with zipfile.ZipFile(saved / "one.pt") as sound, zipfile.ZipFile(work / "cut.pt", "w", zipfile.ZIP_DEFLATED) as cut:
        for name in sound.namelist():
            cut.writestr(name, sound.read(name)[: -1 if name.endswith("data/0") else None])
    assert "do not agree" in work.tcgd("verify", "cut.pt").expect("error").stderr


def test_a_program_stops_where_it_leaves_a_dump_of_outputs(saved):
    command = "reference outputs.pt --names net.*=*"
    assert saved.run(command).expect("clean").report["doubts"] == []
    stop = saved.run(command, args=["off"], options=["--no-dump"]).stop
    assert_fields(stop, probe="second:out", culprit="second", first_index=3, bad_count=2)


def test_a_tensor_that_no_probe_takes_leaves_a_doubt(saved):
    assert "such as fourth" in saved.run("reference surplus.pt --names net.*=*").expect("inconclusive").stderr
    answer = saved.query("compare", "surplus.pt", "run.tcgd", "--names", "net.*=*")
    assert answer["result"] == "inconclusive" and "such as net.fourth" in answer["doubts"][0]


def test_a_file_against_digests(saved, work):
    assert saved.query("compare", "outputs.pt", "run.tcgd", "--names", "net.*=*")["counts"]["none"] == 3
    np.save(work / "ones.npy", np.ones((2, 4), np.float32))
    assert "has no name" in saved.tcgd("compare", "run.tcgd", work / "ones.npy").expect("error").stderr
    first = saved.query("compare", "run.tcgd", work / "ones.npy", "second:out")["first"]
    assert_fields(first, probe="second:out", difference="values", estimated=True)
    assert "--names" in saved.run(f"reference {work / 'ones.npy'}").expect("error").stderr


def test_numpy_files_in_every_layout(work):
    arrays = {"c": X, "fortran": np.asfortranarray(X), "swapped": X.astype(">f4"), "a/b": X[0, 0]}
    np.savez(work / "plain.npz", **arrays)
    np.savez_compressed(work / "packed.npz", **arrays)
    save_file({name: np.array(array, "<f4", order="C") for name, array in arrays.items()}, work / "flat.st")
    for name in "plain.npz", "packed.npz":
        assert work.query("compare", "flat.st", name)["counts"]["none"] == 4
    np.savez(work / "less.npz", c=X)
    assert_fields(work.query("compare", "plain.npz", "less.npz")["first"], probe="fortran", difference="missing")


@pytest.mark.parametrize(
    ("was", "now", "options", "expected"),
    [
        (X, X.astype("f8"), "", {"difference": "dtype"}),
        (X, X.astype("f2"), "--promote", None),
        (X, X.astype("c8") + 1j * (X == 5), "--promote", {"first_index": 4, "value": [5, 1]}),
        (X / 7, (X / 7).astype("f2"), "--promote", {"bad_count": 11}),
        (X / 7, (X / 7).astype("f2"), "--promote --rtol 1e-3", None),
        (np.int64([0, 2**62]), np.int64([0, 2**62 + 1]), "--rtol 1", {"value": 2**62 + 1, "max_abs_error": 1}),
        (np.int64([-1]), np.uint64([2**64 - 1]), "--promote", {"value": str(2**64 - 1), "reference_value": -1}),
        (np.int64([2**62]), np.uint64([2**62 + 1]), "--promote", {"max_abs_error": 1}),
        (np.float32([0]), np.float32([-0.0]), "", {"bad_count": 1}),
        (np.float32([0, np.nan]), np.float32([-0.0, np.nan]), "--atol 0", None),
        (np.float32([1, np.inf]), np.float32([1, 3]), "--rel-l2 9", {"nonfinite": True}),
    ],
)
def test_two_tensors(work, was, now, options, expected):
    np.save(work / "was.npy", was)
    np.save(work / "now.npy", now)
    answer = work.query("compare", "was.npy", "now.npy", *options.split())
    assert answer["result"] == ("mismatch" if expected else "match")
    assert_fields(answer["first"], **expected or {})


def test_errors_add_up_over_the_pieces_of_a_large_tensor(work):
    was = np.random.default_rng(1).standard_normal((300, 400)).astype(np.float32)
    now = was.copy()
    now[100:, 9] += 0.5
    np.save(work / "was.npy", np.asfortranarray(was))
    write_legacy(work / "now", {"p": [Seen("x", now)]})
    first = work.query("compare", "was.npy", "now")["first"]
    assert_fields(first, bad_count=200, first_index=100 * 400 + 9, value=now[100, 9])
    assert first["rel_l2"] == pytest.approx(np.linalg.norm(now - was) / np.linalg.norm(was), rel=1e-5)


@pytest.mark.parametrize(
    ("now", "options", "verdict"),
    [
        (X, "", "clean"),
        (X[::-1], "", "stopped"),
        (X[::-1], "--rel-l2 0.01", "inconclusive"),
        (X * 1.1, "--rel-l2 0.01", "stopped"),
        (X * 1.001, "--rtol 0.01", "inconclusive"),
        (np.where(X == 3, np.nan, X), "--rtol 9", "stopped"),
    ],
)
@pytest.mark.parametrize("other", ["summary", "full"])
def test_a_summary_proves_only_what_it_can(work, now, options, verdict, other):
    write_legacy(work / "was", {"p": [Seen("x", X, payload="summary")]})
    write_legacy(work / "now", {"p": [Seen("x", now, payload=other)]})
    work.tcgd("compare", "was", "now", *options.split()).expect(verdict)


def test_verify_holds_a_summary_against_its_values(work):
    manifest = write_legacy(work / "run", {"p": [Seen("x", X)]}) / "manifest.json"
    work.tcgd("verify", "run").expect("clean")
    manifest.write_text(manifest.read_text().replace('"mean": 6.5', '"mean": 6.6'))
    assert "the digest of x is not that of its values" in work.tcgd("verify", "run").expect("error").stderr


def test_labelled_points_and_empty_runs(work):
    write_legacy(work / "was", {"a": [Seen("x", X)], "b": [Seen("x", X + 1)]})
    write_legacy(work / "now", {"b": [Seen("x", X + 1)], "c": [Seen("x", X)]})
    write_legacy(work / "none", {"a": []})
    assert "1 point is only in was, from a on" in work.tcgd("compare", "was", "now").expect("inconclusive").stdout
    work.tcgd("compare", "was", "now", "--points", "a=c,b").expect("clean")
    assert "nothing was compared" in work.tcgd("compare", "none", "none").expect("inconclusive").stdout


def test_groups_of_ranks(work):
    for group, faults in {"was": [9, 9, 9], "now": [9, 2, 1]}.items():
        for rank, fault in enumerate(faults):
            points = {f"p{i}": [Seen("x", X + rank + (i >= fault))] for i in range(3)}
            write_legacy(work / group / f"r{rank}", points, rank=rank, world_size=3)
    answer = work.query("compare", "was", "now")
    assert_fields(answer["first"], rank=2, point="p1")
    assert columns(answer["ranks"], "rank", "result") == [(0, "match"), (1, "mismatch"), (2, "mismatch")]
    for group in "was", "now":
        shutil.rmtree(work / group / "r2")
    assert "has 2 of its 3 ranks" in work.tcgd("compare", "was", "was").expect("inconclusive").stdout


def test_a_jump_is_told_from_noise_and_from_one_wild_tensor(work):
    noise = [1e-7, 2e-7, 3e-7, 0.9, 4e-7, 5e-7, 6e-7, 2e-3, 3e-3, 2e-3, 4e-3, 5e-3]
    write_legacy(work / "was", {"p": [Seen(f"l{i}", X, "float64") for i in range(len(noise))]})
    write_legacy(work / "now", {"p": [Seen(f"l{i}", X.astype("f8") * (1 + x)) for i, x in enumerate(noise)]})
    answer = work.query("compare", "was", "now")
    assert (answer["first"]["probe"], answer["jump"]["probe"], answer["worst"][0]["probe"]) == ("l0", "l7", "l3")
    assert [layer["rel_l2"] for layer in answer["layers"]] == pytest.approx(noise, rel=1e-5)


def test_many_steps_and_probes_fit_one_map(work):
    for side in range(2):
        points = {
            str(step): [Seen(f"h.{i}.fc:out", np.array(1.0 + side * ((step, i) >= (133, 30)))) for i in range(45)]
            for step in range(210)
        }
        write_legacy(work / str(side), {label: seen[:: 1 if label == "133" else 15] for label, seen in points.items()})
    answer = work.query("compare", "0", "1", "--html", "page.html")
    assert_fields(answer["first"], step=133, probe="h.30.fc:out")
    mismatches = [step for step in answer["steps"] if step["result"] == "mismatch"]
    assert len(answer["steps"]) == 70 and len(answer["layers"]) <= 20
    assert_fields(mismatches[0], first="132", last="134")


NASTY = "=<img src=x onerror=alert(1)>\x1b[2J\"'&amp;"


@pytest.fixture
def nasty(work):
    for name, values in ("was", X), ("now", X + 1):
        write_legacy(work / name, {NASTY: [Seen(NASTY, values), Seen("b", values)]})
    return work


def test_names_stay_text_in_a_terminal_and_a_table(nasty):
    result = nasty.tcgd("compare", "was", "now", "--csv", "all.csv").expect("stopped")
    assert "\x1b" not in result.stdout and "onerror" in result.stdout
    assert ",\"'=<img" in (nasty / "all.csv").read_text() and ',"=' not in (nasty / "all.csv").read_text()


@needs_browser
def test_names_stay_text_in_a_page(nasty):
    nasty.tcgd("compare", "was", "now", "--html", "page.html").expect("stopped")
    images, text = show_page(nasty, "page.html", "return [page.images.length, page.body.innerText]")
    assert images == 0 and NASTY.replace("\x1b", "\\x1b") in text


def test_long_work_shows_progress_on_a_terminal(work):
    """Each side is 64 GiB of zeros to read, from one element with a stride of 0."""
    write_torch(work / "vast.pt", pickled_tensor(1 << 34))
    ours, theirs = pty.openpty()
    with work.start("tcgd", "compare", "vast.pt", "vast.pt", stderr=theirs) as process:
        os.close(theirs)
        shown = os.read(ours, 15)
        process.kill()
    os.close(ours)
    assert shown.startswith(b"\rComparing:")


CHECKPOINTS = """
import argparse
import pathlib

import numpy as np

model = nn.Linear(2, 2)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
base = {
    "model": model.state_dict(),
    "optimizer": optimizer.state_dict(),
    "epoch": 100,
    "loss": 0.5,
    "best": np.float32(0.25),
    "history": [1, 0.75],
    "args": argparse.Namespace(name="adam", resume=None, amp=False, data=pathlib.Path("a/b"), dtype=torch.float16),
    "tags": {"x", "y", "z"},
    "seed": 2**100,
    "classes": np.array(["cat", "dog"]),
}
changes = {
    "same": {"loss": np.float64(0.5), "epoch": 100.0, "tags": {"z", "y", "x"}},
    "epoch": {"epoch": 101},
    "loss": {"loss": 0.501},
    "best": {"best": np.float32(0.5)},
    "history": {"history": [1, 0.5]},
    "tags": {"tags": {"x", "y"}},
    "seed": {"seed": 2**100 + 1},
    "classes": {"classes": np.array(["cat", "cow"])},
    "more": {"more": None},
}
for key, value in {"name": "sgd", "resume": 3, "amp": True, "data": pathlib.Path("a/c"), "dtype": torch.int8}.items():
    changes["args." + key] = {"args": argparse.Namespace(**vars(base["args"]) | {key: value})}
optimizer.param_groups[0]["lr"] = 0.02
changes["optimizer.param_groups.0.lr"] = {"optimizer": optimizer.state_dict()}
torch.save(base, "base.pt")
for name, change in changes.items():
    torch.save(base | change, name + ".pt")
print(*changes)
"""


def test_what_a_checkpoint_holds_beside_its_tensors(work):
    work.write(PRELUDE, CHECKPOINTS)
    same, *others = work.python().stdout.split()
    assert work.query("compare", "base.pt", f"{same}.pt")["result"] == "match"
    for name in others:
        answer = work.query("compare", "base.pt", f"{name}.pt")
        assert (answer["result"], answer["first"]["probe"]) == ("mismatch", name)
        assert work.query("compare", "base.pt", f"{name}.pt", "model.*")["result"] == "match"
    assert "  0.02, was 0.01\n" in work.tcgd("compare", "base.pt", "optimizer.param_groups.0.lr.pt").stdout
    assert "  'sgd', was 'adam'\n" in work.tcgd("compare", "base.pt", "args.name.pt").stdout
    for name, result in ("loss", "match"), ("epoch", "mismatch"), ("args.name", "mismatch"):
        assert work.query("compare", "base.pt", f"{name}.pt", "--rel-l2", "0.05")["result"] == result


def test_texts_in_npz_and_safetensors(work):
    for name, word in ("a", "adam"), ("b", "sgd"):
        np.savez(work / f"{name}.npz", x=X, optimizer=word)
        save_file({"x": X}, work / f"{name}.safetensors", metadata={"optimizer": word, "format": name})
    save_file({"x": X}, work / "bare.safetensors")
    assert work.query("compare", "a.npz", "b.npz")["first"]["probe"] == "optimizer"
    first = work.query("compare", "a.safetensors", "b.safetensors")["first"]
    assert_fields(first, probe="__metadata__.optimizer", plain="sgd", reference_plain="adam")
    assert work.query("compare", "a.safetensors", "bare.safetensors")["result"] == "match"
