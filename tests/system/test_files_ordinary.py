"""Files of tensors and of memory as people have them. Each gives the clean file's result, or its cause is named."""

import gzip
import io
import json
import lzma
import os
import pickle
import shutil
import stat

import numpy as np
import pytest
from allocators import STACKS, Allocator, random_run
from safetensors.numpy import save_file

from harness import UNPRIVILEGED
from tensor_bundles import Seen, write_legacy

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5


def npy(array, **options):
    np.lib.format.write_array(file := io.BytesIO(), array, **options)
    return file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_every_version_dtype_and_order(work, version):
    shapes = {"whole": X, "scalar": X[1, 1, 1], "empty": X[:, :0]}
    codes = ["b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8"]
    arrays = {
        f"{shape}.{code}": np.array(abs(values) + 1j * values if code == "c8" else abs(values), code)
        for shape, values in shapes.items()
        for code in codes
    }
    save_file(arrays, work / "flat.safetensors", metadata={"note": "d\u00e9j\u00e0\0"})
    for name, array in arrays.items():
        other = np.array(array, array.dtype.newbyteorder(">"), order="F")
        (work / "parts").mkdir(exist_ok=True)
        (work / f"parts/{name}.npy").write_bytes(npy(other, version=version))
    archive = shutil.make_archive(work / "parts", "zip", work / "parts")
    answer = work.query("compare", "flat.safetensors", archive)
    assert answer["result"] == "match" and answer["counts"]["none"] == len(arrays)
    for name in "whole.c8", "scalar.f2", "empty.i4":
        assert work.query("compare", "flat.safetensors", f"parts/{name}.npy", name)["counts"]["none"] == 1


def test_text_beside_the_arrays_of_an_npz_is_passed_over(work):
    np.savez(work / "plain.npz", x=X)
    np.savez_compressed(work / "noted.npz", names=["a", "b"], x=X, model=b"gpt")
    assert work.query("compare", "plain.npz", "noted.npz")["result"] == "match"


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.mark.parametrize(
    ("command", "content", "cause"),
    [
        ("report", npy(X) * 2, "several arrays"),
        ("report", npy(X)[:-1], "95 of 96 bytes"),
        ("report", npy(np.array([{}])), "Python objects"),
        ("report", npy(np.zeros(2, [("shape", "f4")])), "a record"),
        ("report", npy(np.zeros(2, "V2")), "as NumPy saves bfloat16"),
        ("report", gzip.compress(npy(X), mtime=0), "compressed with gzip"),
        ("report", LFS, "git lfs pull"),
        ("report", pickle.dumps({"segments": []}), "`tcgd pools`"),
        ("pools", npy(X), "`tcgd report`"),
        ("pools", LFS, "git lfs pull"),
        ("pools", lzma.compress(b"{}"), "compressed with xz"),
        ("pools", '{"segments": []}'.encode("utf-16"), "it is not UTF-8 text"),
        ("pools", '{"segments": []}'.encode("utf-16-le"), "it is not UTF-8 text"),
        ("pools", b'{"segments": []} []', "line 1: bad JSON"),
        ("pools", b'{"segments": [', "it is truncated"),
        ("pools", b"step,loss\n", "neither a pickle nor JSON"),
        ("pools", b'{\n"segments": [],\n}\n', "line 3: bad JSON: unexpected '}'"),
        ("pools", pickle.dumps({"segments": []}, 0), "protocol 0"),
        ("pools", pickle.dumps({"segments": []}) * 2, "several pickles"),
        ("pools", gzip.compress(pickle.dumps({"segments": []}), mtime=0)[:-9], "unexpected end of file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_told_for_what_it_is(work, command, content, cause):
    (work / "given").write_bytes(content)
    message = work.tcgd(command, "given").expect("error").stderr
    assert cause in message and "given" in message


def reformatted(value):
    """As jq, an editor on Windows and a minifier would leave it."""
    yield json.dumps(value, indent="\t", sort_keys=True, ensure_ascii=False).replace("\n", "\r\n").encode()
    yield json.dumps(value, separators=(",", ":")).replace("/", "\\/").encode()
    yield b"\n " + json.dumps(value).encode() + b"\n\n"


def test_a_snapshot_in_every_form(work):
    allocator = Allocator()
    allocator.free([allocator.alloc(1000, stack) for stack in STACKS][1])
    snapshot = allocator.snapshot()
    forms = [pickle.dumps(snapshot, protocol) for protocol in range(1, 6)]
    forms += [*reformatted(snapshot), json.dumps(snapshot).encode("utf-8-sig")]
    forms += [
        gzip.compress(forms[3]),
        gzip.compress(forms[-1]),
        gzip.compress(forms[3][:9]) + gzip.compress(forms[3][9:]),
    ]
    answers = []
    for form in forms:
        (work / "s.pickle").write_bytes(form)
        answers.append(work.query("memory", "lifetimes", "s.pickle"))
    assert len(answers[0]["cohorts"]) == len(STACKS) and answers == answers[:1] * len(forms)
    piped = work.execute("bash", "-c", "tcgd pools <(cat s.pickle) --json").answers[0]
    assert piped["pools"] == work.query("pools", "s.pickle")["pools"]


def test_open_takes_a_snapshot_and_names_the_commands_for_other_files(bundles, work):
    for path in bundles / "run/d.pickle", bundles / "run.tcgd-memory":
        result = work.repl("open", path, commands=["pools", "memory summary"]).expect("clean")
        assert result.answers == [work.query("pools", path), work.query("memory", "summary", path)]
    np.save(work / "x.npy", X)
    work.write('{"traceEvents": []}', name="trace.json")
    (work / "core.gz").write_bytes(gzip.compress(b"\x7fELF" + bytes(4096)))
    assert "is compressed" in work.repl("open", "core.gz").expect("error").stderr
    assert "tcgd trace" in work.repl("open", "trace.json").expect("error").stderr
    for path in "x.npy", bundles / "run.tcgd-tensor":
        result = work.repl("open", path, commands=["stats"]).expect("clean")
        assert "`print`" in result.output and result.answers == [work.query("stats", path)]


@pytest.fixture(scope="module")
def bundles(module_work):
    write_legacy(module_work / "run.tcgd-tensor", {"d\u00e9j\u00e0": [Seen("a/b", X)]})
    random_run(module_work, "run", 0)
    return module_work


@pytest.fixture(params=["tcgd-tensor", "tcgd-memory"])
def bundle(request, bundles, work):
    return shutil.copytree(bundles / f"run.{request.param}", work / f"run.{request.param}")


def verified(work, path):
    result = work.execute(*UNPRIVILEGED, "tcgd", "verify", path, "--json").expect("clean")
    return result.answers[0] | {"path": None}


def test_a_reformatted_manifest(work, bundle):
    clean, manifest = verified(work, bundle), json.loads((bundle / "manifest.json").read_text())
    for text in reformatted(manifest):
        (bundle / "manifest.json").write_bytes(text)
        assert verified(work, bundle) == clean
    # The format's own tool refuses these too.
    for encoding, cause in ("utf-8-sig", "byte order mark"), ("utf-16", "it is not UTF-8 text"):
        (bundle / "manifest.json").write_text(json.dumps(manifest), encoding)
        assert cause in work.tcgd("verify", bundle).expect("error").stderr


#: The second is in Latin-1, as old archives unpack.
NAMES = ["mes donn\u00e9es, l'\u00e9t\u00e9 100%s", os.fsdecode(b"donn\xe9es")]


@pytest.mark.parametrize("name", NAMES, ids=["utf-8", "latin-1"])
def test_a_bundle_that_is_moved_linked_to_and_read_only(work, bundle, name):
    clean, tool = verified(work, bundle), bundle.suffix[1:]
    summary = work.execute(tool, "summary", bundle).expect("clean").stdout
    moved = bundle.rename(work / name)
    (work / "link").symlink_to(name)
    work.execute("chmod", "-R", "a-w", moved).expect("clean")
    for path in name, f"{name}/", f"./{name}//", "link", f"{moved}/.":
        assert verified(work, path) == clean
        assert work.execute(*UNPRIVILEGED, tool, "summary", path).stdout == summary
    lines = [["compare", name, f"{name}/", "--html", f"{name}.html"], ["report", name, "--csv", f"{name}.csv"]]
    if tool == "tcgd-memory":
        lines = [["memory", "timeline", f"{name}/", "--lifetimes", "--output", f"{name} report/"], ["leaks", name]]
    for line in lines:
        assert work.tcgd(*line, "--json").expect("clean").answers
    work.execute("chmod", "-R", "u+w", moved)


@pytest.mark.parametrize("name", NAMES, ids=["utf-8", "latin-1"])
def test_what_is_exported_is_private_and_reads_back(work, name):
    np.save(work / f"{name}.npy", X)
    allocator = Allocator()
    allocator.alloc(512, STACKS[1])
    allocator.dump(work / f"{name}.pickle")
    (work / "out").mkdir()
    for source, output in ("npy", "tcgd-tensor/"), ("pickle", "tcgd-memory/"), ("pickle", "pickle"):
        for _ in "made", "replaced":
            line = ["tcgd", "export", f"{name}.{source}", f"out/{name}.{output}", "--force"]
            work.execute("sh", "-c", 'umask 0 && exec "$@"', "sh", *line).expect("clean")
        work.tcgd("verify", f"out/{name}.{output}").expect("clean")
    assert len(list((work / "out").iterdir())) == 3
    assert {stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (work / "out").iterdir()} == {0}


def files_of(bundle):
    """One of each kind."""
    folders = (path for path in sorted(bundle.iterdir()) if path.is_dir())
    return [bundle / "manifest.json", *(min(folder.iterdir()) for folder in folders)]


def assert_refused(work, bundle, cause):
    other = ["tcgd-memory", "timeline", "--lifetimes"] if "memory" in bundle.name else ["tcgd-tensor", "summary"]
    for command in ["tcgd", "verify"], other:
        assert cause in work.execute(*command, bundle).expect("error").stderr


def test_a_link_must_stay_inside_its_bundle(work, bundle):
    clean = verified(work, bundle)
    files = files_of(bundle)
    # The folder's name starts as the bundle's does.
    outside = bundle.with_name(bundle.name + "-outside")
    for path in *files, *(file.parent for file in files[1:]):
        for target in outside, os.path.relpath(outside, path.parent):
            path.rename(outside)
            path.symlink_to(target)
            assert_refused(work, bundle, "leads out of the bundle")
            path.unlink()
            outside.rename(path)
        path.rename(inside := bundle / f"moved-{path.name}")
        path.symlink_to(inside)
        assert verified(work, bundle) == clean
        path.unlink()
        inside.rename(path)


def test_a_fifo_in_a_bundle_is_not_waited_for(work, bundle):
    for path in reversed(files_of(bundle)):
        path.rename(work / "aside")
        os.mkfifo(path)
        assert_refused(work, bundle, f"{path.name} is not a regular file")
        if path.name != "manifest.json":
            (work / "aside").replace(path)
    Allocator().dump(work / "s.pickle")
    if "memory" in bundle.name:
        assert "left alone" in work.tcgd("export", "s.pickle", bundle, "--force").expect("error").stderr


def test_a_manifest_cannot_name_a_file_elsewhere(work, bundle):
    text, file = (bundle / "manifest.json").read_text(), files_of(bundle)[-1]
    shutil.copy(file, work / "outside")
    for name in "../outside", str(work / "outside"), f"{file.parent.name}/../../outside":
        (bundle / "manifest.json").write_text(text.replace(str(file.relative_to(bundle)), name))
        assert_refused(work, bundle, "state_file" if "memory" in bundle.name else "blob_file")
