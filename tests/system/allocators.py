"""A small caching allocator that writes snapshots as PyTorch does, and ways to run tools on memory files."""

import copy
import json
import pickle
import random
import sys
from dataclasses import dataclass, field

import pytest

from harness import ROOT, Result

MIB = 1 << 20
SNAPSHOTS = ROOT.parent / "shared/snapshots"
PEER = ROOT / "build/peer/src"
needs_snapshots = pytest.mark.skipif(not SNAPSHOTS.is_dir(), reason="there is no ../shared/snapshots")
needs_peer = pytest.mark.skipif(not PEER.is_dir(), reason="torch-cudagraph-debug is not in build/peer")


def frames(*places):
    """A stack from "FILE:LINE:NAME", innermost first."""
    parts = (place.rsplit(":", 2) for place in places)
    return [{"name": name, "filename": file, "line": int(line)} for file, line, name in parts]


@dataclass(eq=False)
class Block:
    segment: "Segment"
    address: int
    size: int
    requested: int
    stack: list
    state: str = "active_allocated"


@dataclass(eq=False)
class Segment:
    device: int
    pool: tuple
    stream: int
    address: int
    size: int
    expandable: bool
    blocks: list = field(default_factory=list)

    def gaps(self):
        edges = [self.address, *(edge for b in self.blocks for edge in (b.address, b.address + b.size))]
        return list(zip(edges[::2], [*edges[1::2], self.address + self.size], strict=True))

    def describe(self):
        blocks = [(b.address, b.size, b.requested, b.state, b.stack) for b in self.blocks]
        blocks += [(low, high - low, 7, "inactive", []) for low, high in self.gaps() if low < high]
        keys = ("address", "size", "requested_size", "state", "frames")
        return {
            "device": self.device,
            "address": self.address,
            "total_size": self.size,
            "allocated_size": sum(b.size for b in self.blocks if b.state == "active_allocated"),
            "active_size": sum(b.size for b in self.blocks),
            "stream": self.stream,
            "segment_type": "large",
            "segment_pool_id": self.pool,
            "is_expandable": self.expandable,
            "frames": [],
            "blocks": [dict(zip(keys, block, strict=True)) for block in sorted(blocks)],
        }


class Allocator:
    """First fit. A released segment's address goes to the next new one, whatever its pool."""

    def __init__(self, devices=1, expandable=False, pools_in_trace=False):
        self.segments, self.traces = [], [[] for _ in range(devices)]
        self.expandable, self.pools_in_trace = expandable, pools_in_trace
        self.time, self.metadata = 1_700_000_000_000_000 + random.randrange(10**12), ""

    def note(self, action, segment, address, size, stack):
        self.time += 50
        entry = {"action": action, "addr": address, "size": size, "stream": segment.stream, "time_us": self.time}
        entry |= {"compile_context": "N/A", "user_metadata": self.metadata, "frames": list(stack)}
        self.traces[segment.device].append(entry | ({"pool_id": segment.pool} if self.pools_in_trace else {}))

    def reserve(self, size, stack=(), device=0, pool=(0, 0), stream=0):
        # Each pool and stream has an address range of its own to expand into.
        address = 0x700000000000 + ((pool[0] * 16 + pool[1]) * 16 + stream << 32 if self.expandable else 0)
        for other in sorted((s for s in self.segments if s.device == device), key=lambda s: s.address):
            if other.address < address + size + 2 * MIB:
                address = max(address, other.address + other.size + 2 * MIB)
        self.segments.append(segment := Segment(device, pool, stream, address, size, self.expandable))
        self.note("segment_map" if self.expandable else "segment_alloc", segment, address, size, stack)
        return segment

    def alloc(self, requested, stack=(), device=0, pool=(0, 0), stream=0):
        size = -(-requested // 512) * 512
        ours = (s for s in self.segments if (s.device, s.pool, s.stream) == (device, pool, stream))
        fits = ((s, i, low) for s in ours for i, (low, high) in enumerate(s.gaps()) if high - low >= size)
        if not (found := next(fits, None)):
            segment = self.reserve(-(-size // (2 * MIB)) * 2 * MIB, stack, device, pool, stream)
            found = segment, 0, segment.address
        segment, place, address = found
        segment.blocks.insert(place, block := Block(segment, address, size, requested, list(stack)))
        self.note("alloc", segment, address, requested, stack)
        return block

    def free(self, block, stack=(), pending=False):
        if block.state == "active_allocated":
            self.note("free_requested", block.segment, block.address, block.requested, stack)
        block.state = "active_pending_free"
        if not pending:
            self.note("free_completed", block.segment, block.address, block.requested, stack)
            block.segment.blocks.remove(block)

    def empty_cache(self):
        for segment in [s for s in self.segments if not s.blocks]:
            self.note(
                "segment_unmap" if self.expandable else "segment_free", segment, segment.address, segment.size, []
            )
            self.segments.remove(segment)

    def fail(self, size, free, stack=()):
        self.traces[0].append({"action": "oom", "device_free": free, "size": size, "stream": 0, "frames": list(stack)})

    def snapshot(self, keep=None):
        """`keep` is PyTorch's max_entries."""
        traces = [copy.copy(trace if keep is None else trace[max(0, len(trace) - keep) :]) for trace in self.traces]
        for device in range(len(self.traces)):
            self.note("snapshot", Segment(device, (0, 0), 0, 0, 0, False), 0, 0, [])
        return {"segments": [segment.describe() for segment in self.segments], "device_traces": traces}

    def dump(self, path, keep=None):
        path.write_bytes(pickle.dumps(self.snapshot(keep)))
        return path


STACKS = [
    [],
    frames("train.py:10:load"),
    frames("/lib/site-packages/torch/nn/linear.py:7:forward", "train.py:20:step", "train.py:90:<module>"),
    frames('d\u00e9j\u00e0 "\U0001f600".py:3:f\x7f'),
    [{"filename": "<eval_with_key>.1", "line": 5, "name": "forward", "fx_node_op": "call", "fx_node_name": "relu"}],
]


def random_run(work, name, seed, **settings):
    """Export four points, a to d, of a run that does everything, on two devices. It gives the bundle's path."""
    dice, allocator, live = random.Random(seed), Allocator(devices=2, **settings), []
    for device in (0, 1):
        for pool in ((0, 0), (1, 0)):
            allocator.alloc(1000, STACKS[1], device, pool)
    (work / name).mkdir(parents=True)
    for label in "abcd":
        for _ in range(150):
            if (roll := dice.random()) < 0.5 or not live:
                size = dice.choice([4, 512, 1000, 1000, MIB, 3 * MIB + 1])
                place = dice.choice([0, 0, 1]), dice.choice([(0, 0), (1, 0), (0, 2), (10, 0)]), dice.choice([0, 9, 10])
                live.append(allocator.alloc(size, dice.choice(STACKS), *place))
            elif roll < 0.95:
                block, pending = dice.choice(live), dice.random() < 0.2
                allocator.free(block, dice.choice(STACKS), pending)
                live = live if pending else [other for other in live if other is not block]
            elif roll < 0.99:
                allocator.empty_cache()
            else:
                allocator.fail(MIB, 0, dice.choice(STACKS))
        allocator.dump(work / name / f"{label}.pickle")
    result = work.tcgd("export", *(f"{name}/{label}.pickle" for label in "abcd"), f"{name}.tcgd-memory")
    assert result.status == 0, result
    return work / f"{name}.tcgd-memory"


def edit_manifest(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


PEER_DRIVER = """
import contextlib, io, json, sys
from torch_cudagraph_debug.memory_debug import cli

results = []
for argv in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            status = cli.main(argv)
        except SystemExit as exit:
            status = exit.code
    results.append((status, out.getvalue(), err.getvalue()))
print(json.dumps(results))
"""


def run_both(work, lines):
    """Give each command line to the peer and to tcgd-memory. OUT in one stands for peer-N or ours-N."""

    def argv(line, folder):
        return [folder if word == "OUT" else word for word in line.split()]

    jobs = json.dumps([argv(line, f"peer-{i}") for i, line in enumerate(lines)])
    theirs = work.execute(sys.executable, "-c", PEER_DRIVER, env={"PYTHONPATH": PEER}, stdin=jobs)
    assert theirs.status == 0, theirs
    return {
        line: (
            Result(*result),
            work.execute("tcgd-memory", *argv(line, f"ours-{i}")),
            work / f"peer-{i}",
            work / f"ours-{i}",
        )
        for i, (line, result) in enumerate(zip(lines, json.loads(theirs.stdout), strict=True))
    }


def _without_wording(value):
    """Each tool words its warnings itself, but they must agree on whether there are any."""
    if isinstance(value, dict):
        return {key: bool(item) if key == "warnings" else _without_wording(item) for key, item in value.items()}
    return [_without_wording(item) for item in value] if isinstance(value, list) else value


def _assert_same(ours, theirs, where):
    assert type(ours) is type(theirs), where
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), where
        for key in ours:
            _assert_same(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(ours, list):
        assert len(ours) == len(theirs), where
        for i, pair in enumerate(zip(ours, theirs, strict=True)):
            _assert_same(*pair, f"{where}[{i}]")
    else:
        assert ours == theirs, where


def assert_agreement(theirs, ours, their_folder, our_folder):
    assert (theirs.status, ours.status) == (0, 0), (theirs, ours)
    if not their_folder.exists():
        assert ours.stdout == theirs.stdout
        return
    assert sorted(path.name for path in our_folder.iterdir()) == sorted(path.name for path in their_folder.iterdir())
    reports = [json.loads((folder / "report.json").read_text()) for folder in (our_folder, their_folder)]
    _assert_same(*map(_without_wording, reports), "report")
    for path in their_folder.glob("*.csv"):
        # tcgd puts an apostrophe before "+1.00 MiB", which a spreadsheet would take for a formula.
        rows = (our_folder / path.name).read_bytes().replace(b",'+", b",+").replace(b",'-", b",-").split(b"\r\n")
        expected = path.read_bytes().split(b"\r\n")
        assert rows[0] == expected[0] and sorted(rows) == sorted(expected), path.name
