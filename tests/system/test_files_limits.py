"""Small files that stand for vast ones. Each is refused, by its limit, within a small amount of memory."""

import gzip
import hashlib
import io
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
from allocators import Allocator, edit_manifest, frames, random_run

from tensor_bundles import Seen, pickled_tensor, write_legacy, write_torch

MIB = 1 << 20
#: The limit on time only guards against a hang.
CAPPED = ["prlimit", f"--data={200 * MIB}", "--cpu=30", "tcgd"]
SEGMENT = {"total_size": 0, "allocated_size": 0, "active_size": 0}


def refuses(work, *line, cause):
    assert cause in work.execute(*CAPPED, *line).expect("error").stderr


def bomb(start, filler):
    """It inflates to 8 GiB."""
    return gzip.compress(start) + gzip.compress(filler * (8 * MIB // len(filler))) * 1024


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


def with_stacks(*stacks):
    return pickle.dumps({"segments": [SEGMENT | {"frames": stack} for stack in stacks]})


def long_stacks():
    frame = {"filename": "a" * MIB}
    return with_stacks(*([frame, {"line": line}] for line in range(9000)))


def long_frames():
    name = "a" * MIB
    return with_stacks([{"filename": name, "line": line} for line in range(9000)])


def shared_blocks():
    blocks = [{"size": 0}] * 9000
    return pickle.dumps({"segments": [SEGMENT | {"blocks": blocks} for _ in range(9000)]})


def holding_itself():
    segments = []
    segments.append(SEGMENT | {"blocks": segments, "frames": segments})
    return pickle.dumps({"segments": segments})


SNAPSHOTS = {
    "256 times its size plus 64 MiB": lambda: bomb(b"\x80\x04", b"N"),
    "nested more than 128 deep": lambda: b"[" * MIB,
    "4 MiB of text": lambda: with_stacks([{"filename": "a" * MIB}] * 9000),
    "segment 63: the text of its frames": long_stacks,
    "frame 64: the text of its frames": long_frames,
    "those of other segments too": shared_blocks,
    "not a list of its own": lambda: pickle.dumps({"segments": [], "device_traces": [[{}] * 99_000] * 1000}),
    "more than 256 keys": lambda: pickle.dumps({"segments": [SEGMENT | dict.fromkeys(range(99_000))] * 99_000}),
    "longer than 256 bytes": lambda: pickle.dumps({"segments": [SEGMENT | {"segment_type": "a" * MIB}] * 9000}),
    "10000 pools and streams": lambda: pickle.dumps({"segments": [SEGMENT | {"stream": i} for i in range(10_001)]}),
    '"size" is missing': holding_itself,
    "add up to more than 2^61": lambda: pickle.dumps({"segments": [SEGMENT | {"total_size": 1 << 60}] * 3}),
}


@pytest.mark.parametrize("cause", SNAPSHOTS)
def test_a_snapshot(work, cause):
    (work / "s.pickle").write_bytes(SNAPSHOTS[cause]())
    refuses(work, "memory", "summary", "s.pickle", cause=cause)


def test_vast_unknown_keys_of_a_snapshot_are_passed_over(work):
    loop, vast = [], doubled("a", 30)
    loop.append(loop)
    content = {"segments": [], "note": 7, "loop": loop} | {f"vast {i}": vast for i in range(200)}
    (work / "s.pickle").write_bytes(pickle.dumps(content))
    work.execute(*CAPPED, "export", "s.pickle", "out.pickle").expect("clean")
    assert pickle.loads((work / "out.pickle").read_bytes()) == {"segments": [], "device_traces": [[]], "note": 7}


def test_a_long_history_of_one_deep_stack_is_within_the_limits(work):
    """Nothing that PyTorch writes compresses better."""
    allocator, stack = (
        Allocator(),
        frames(*(f"/lib/site-packages/torch/nn/module.py:{i}:_call_impl" for i in range(60))),
    )
    for _ in range(100):
        allocator.free(allocator.alloc(512, stack))
    text = json.dumps(allocator.snapshot(), indent=4).encode()
    assert len(text) / len(gzip.compress(text)) < 256
    stack = frames(*(f"{'a' * 500}.cpp:{i}:{'b' * 500}" for i in range(3000)))
    (work / "s.pickle").write_bytes(with_stacks(stack))
    work.execute(*CAPPED, "pools", "s.pickle").expect("clean")


def test_a_file_beyond_the_largest_size(work):
    write_legacy(work / "run.tcgd-tensor", {"p": [Seen("x", np.ones(1))]})
    (work / "s.pickle").write_bytes(b"\x80\x04")
    for path in "s.pickle", "run.tcgd-tensor/manifest.json":
        os.truncate(work / path, 5 << 30)
    refuses(work, "pools", "s.pickle", cause="larger than the limit, 4 GiB")
    refuses(work, "report", "run.tcgd-tensor", cause="larger than the limit, 2 GiB")
    refuses(work, "pools", "/dev/zero", cause="a device")


@pytest.mark.parametrize(
    ("start", "filler", "cause"),
    [
        (b'{"segments": "', b"a", "longer than 1 MiB"),
        (b'{"segments": [', b"0,".ljust(1 << 16), "256 times its size plus 64 MiB"),
        (b'{"segments": ', b"[", "nested more than 128 deep"),
    ],
    ids=["string", "list", "depth"],
)
def test_a_state_in_a_memory_bundle(work, start, filler, cause):
    bundle = random_run(work, "run", 0)
    (bundle / "states/0003.json.gz").write_bytes(content := bomb(start, filler))
    edit_manifest(bundle, lambda m: m["points"][3].update(state_sha256=hashlib.sha256(content).hexdigest()))
    refuses(work, "pools", bundle, cause=cause)


def test_a_deep_manifest(work):
    for name, command in ("a.tcgd-tensor", "report"), ("a.tcgd-memory", "pools"):
        work.write("[" * MIB, name=f"{name}/manifest.json")
        refuses(work, command, name, cause="maximum parsing depth")


def npy_claiming(shape):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": ">f4", "fortran_order": True, "shape": shape})
    return file.getvalue()


def safetensors_claiming(shape, end):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}}).encode()
    return struct.pack("<Q", len(header)) + header


def zip_claiming(size, repeats=1):
    """Its members hold 2 MiB, which could inflate to 2 GiB."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in "abc":
            archive.writestr(f"{name}.npy", bytes(2 * MIB))
        for member in archive.filelist:
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, size
        archive.filelist *= repeats
    return file.getvalue()


TENSORS = {
    "0 of 4398046511104 bytes": lambda: npy_claiming((1 << 20, 1 << 20)),
    "2^59 elements": lambda: npy_claiming((1 << 40, 1 << 40)),
    "more than 32 dimensions": lambda: npy_claiming((1,) * 33),
    "cut short, inside x": lambda: safetensors_claiming([1 << 40], 1 << 42),
    "do not agree": lambda: safetensors_claiming([1 << 62], 0),
    "256 times its size plus 4 GiB": lambda: zip_claiming(2000 * MIB),
    "members overlap": lambda: zip_claiming(MIB, repeats=1000),
}


@pytest.mark.parametrize("cause", TENSORS)
def test_a_file_of_tensors(work, cause):
    (work / "file").write_bytes(TENSORS[cause]())
    refuses(work, "report", "file", cause=cause)


PICKLES = {
    "256 times its size plus 64 GiB": lambda: pickled_tensor(1 << 50),
    "256 times its size plus 64 MiB": lambda: b"N" * (100 * MIB),
    "recur so often": lambda: pickled_tensor(1) + b"2\x86" * 60,
    "nested more than 64 deep": lambda: pickled_tensor(1) + b"\x85" * 99_000,
    "longer than 4096 bytes": lambda: b"}X" + struct.pack("<I", MIB) + b"a" * MIB + pickled_tensor(1) + b"s",
}


@pytest.mark.parametrize("cause", PICKLES)
def test_the_pickle_of_a_torch_file(work, cause):
    write_torch(work / "file.pt", PICKLES[cause]())
    refuses(work, "report", "file.pt", cause=cause)
