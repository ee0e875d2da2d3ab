"""Writing .tcgd-tensor bundles from NumPy arrays, and asking the real torch-cudagraph-debug about them."""

import hashlib
import json
import sys
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest

from harness import ROOT

PEER = ROOT / "build/peer/src"
needs_peer = pytest.mark.skipif(not PEER.is_dir(), reason="torch-cudagraph-debug is not in build/peer")
LEGACY_DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@dataclass
class Seen:
    """An observation. NumPy lacks bfloat16, so its values are given as float32 and cut short."""

    name: str
    values: np.ndarray
    dtype: str | None = None
    payload: str = "full"
    stride: list | None = None


def summarise(values):
    wide = values.astype(np.float64).ravel()
    finite = wide[np.isfinite(wide)]
    counts = {"numel": wide.size, "finite_count": finite.size, "nan_count": np.isnan(wide).sum()}
    counts |= {"pos_inf_count": (wide == np.inf).sum(), "neg_inf_count": (wide == -np.inf).sum()}
    summary = {key: int(count) for key, count in (counts | {"zero_count": (wide == 0).sum()}).items()}
    functions = {"minimum": np.min, "maximum": np.max, "mean": np.mean, "std": np.std, "l2_norm": np.linalg.norm}
    for key, function in functions.items():
        value = float(function(finite)) if finite.size else np.nan
        summary[key] = value if np.isfinite(value) else None
    return summary


@np.errstate(all="ignore")
def describe(folder, seen, order, invocation):
    values = np.asarray(seen.values)
    dtype = seen.dtype or values.dtype.name
    if dtype == "bfloat16":
        bits = values.astype(np.float32).view(np.uint32) >> 16
        data, values = bits.astype(np.uint16).tobytes(), np.asarray(bits << 16).view(np.float32)
    else:
        values = values.astype(dtype)
        data = values.tobytes()
    digest = hashlib.sha256(data).hexdigest()
    if seen.payload == "full":
        (folder / f"blobs/{digest}.bin").write_bytes(data)
    stride = [int(np.prod(np.maximum(values.shape[axis + 1 :], 1))) for axis in range(values.ndim)]
    return {
        "order": order,
        "name": seen.name,
        "invocation_index": invocation,
        "shape": list(values.shape),
        "stride": seen.stride or stride,
        "dtype": dtype,
        "source_device": "cuda:0",
        "nbytes": len(data),
        "payload": seen.payload,
        "sha256": digest,
        "summary": summarise(values),
        "blob_file": f"blobs/{digest}.bin" if seen.payload == "full" else None,
    }


def write_legacy(folder, points, **members):
    """`points` gives each label its observations."""
    (folder / "blobs").mkdir(parents=True)
    manifest = {"schema": "torch-cudagraph-debug/tensor-run", "format_version": 1, "run_id": folder.name, "name": "run"}
    manifest |= {"execution": "eager", "rank": None, "world_size": None, "group_id": None, "complete": True}
    manifest |= {"created_at": 1.5, "finished_at": 1e6, "default_payload": "full", "provenance": {}, "run_metadata": {}}
    manifest |= {"points": [], **members}
    for index, (label, observations) in enumerate(points.items()):
        names, described = [], []
        for seen in observations:
            described.append(describe(folder, seen, len(names), names.count(seen.name)))
            names.append(seen.name)
        replay = None if manifest["execution"] == "eager" else 2 * index + 1
        point = {"index": index, "label": label, "timestamp": 2.0 + index, "metadata": {"n": index}}
        manifest["points"].append(point | {"replay_index": replay, "observations": described})
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    return folder


def pickled_tensor(count):
    """The instructions for a float32 tensor that repeats the one element of storage 0."""
    storage = b"(X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\x000X\x03\0\0\0cpuK\x01tQ"
    size = b"\x8a\x08" + count.to_bytes(8, "little")
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\0" + size + b"\x85K\0\x85tR"


def write_torch(path, instructions):
    """An archive as torch.save writes it, without the cost of importing PyTorch."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a/data.pkl", b"\x80\x02" + instructions + b".")
        file.writestr("a/data/0", bytes(4))


PEER_DRIVER = """
import contextlib, io, json, sys
from torch_cudagraph_debug.tensor_debug.cli import main

results = []
for argv in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        try:
            status = main(argv)
        except SystemExit as exit:
            status = exit.code
    results.append((status, printed.getvalue()))
print(json.dumps(results))
"""


def ask_peer(work, lines):
    """The exit status and output of the real `tcgd-tensor` for each list of arguments."""
    result = work.execute(sys.executable, "-c", PEER_DRIVER, env={"PYTHONPATH": PEER}, stdin=json.dumps(lines))
    assert result.status == 0, repr(result)
    return json.loads(result.stdout)
