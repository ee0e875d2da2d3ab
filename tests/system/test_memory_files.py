"""The allocator's commands on files: PyTorch's own snapshots, made-up ones, and damaged ones."""

import csv
import gzip
import hashlib
import html.parser
import json
import os
import pickle
import pickletools

import pytest
from allocators import MIB, SNAPSHOTS, Allocator, edit_manifest, frames, needs_snapshots, random_run

from harness import assert_fields, columns

REAL = sorted(SNAPSHOTS.glob("*.pickle"))
GIB = 1 << 30


def real(*names):
    return [SNAPSHOTS / f"{name}.pickle" for name in names]


def fails(result, *fragments):
    assert result.status == 2 and all(fragment in result.stderr for fragment in fragments), result


@needs_snapshots
@pytest.mark.parametrize("path", REAL, ids=lambda path: path.stem)
def test_totals_are_pytorchs_own(work, path):
    work.tcgd("export", path, "copy.pickle")
    work.tcgd("export", path, "copy.tcgd-memory")
    for file in (path, "copy.pickle", "copy.tcgd-memory"):
        assert work.tcgd("verify", file).status == 0
        pools, blocks = work.query("pools", file)["pools"], work.query("blocks", file, "--state", "allocated")["blocks"]
        for device, stats in json.loads(path.with_suffix(".stats.json").read_text()).items():
            ours = [pool for pool in pools if pool["device"] == int(device)]
            for metric in ("reserved_bytes", "allocated_bytes", "active_bytes", "requested_bytes"):
                assert sum(pool[metric] for pool in ours) == stats[f"{metric}.all.current"]
            # PyTorch does not count expandable segments.
            segments = sum(pool["segment_count"] - pool["expandable_segment_count"] for pool in ours)
            assert segments == stats["segment.all.current"]
            assert sum(block["device"] == int(device) for block in blocks) == stats["allocation.all.current"]


@needs_snapshots
@pytest.mark.parametrize("steps", [(3, 8), (8,)])
def test_the_leak_in_a_real_loop(work, steps):
    leaks = work.query("leaks", *real(*(f"leak_step{step}" for step in steps)))["leaks"]
    assert columns(leaks, "site", "function", "bytes_per_step") == [("train.py:50", "remember", 1_536_000)]
    assert work.query("leaks", *real(*(f"eager_step{step}" for step in steps)))["leaks"] == []


@needs_snapshots
def test_the_real_failure_is_fragmentation(work):
    oom = work.query("pools", *real("oom"))["oom"]
    assert_fields(oom, cause="fragmentation", request_bytes=80 * MIB, free_bytes=64 * MIB)
    assert columns(oom["places"], "inactive_bytes", "largest_usable_block_bytes") == [(96 * MIB, 16 * MIB)]
    assert len(oom["pinned_segments"][0]["blocks"]) == 6
    assert "The cause is fragmentation" in work.tcgd("memory", "summary", *real("oom")).stdout
    assert work.query("pools", *real("fragmentation"))["oom"] is None


@needs_snapshots
def test_real_graph_pools(work):
    pools = work.query("pools", *real("graphs_separate_pools"))["pools"]
    assert columns(pools[1:], "pool_id", "kind", "reserved_bytes") == [([n, 0], "graph", 84 * MIB) for n in (1, 2)]
    assert [pool["stack"][0]["line"] for pool in pools[1:]] == [85, 88]
    rows = work.query("memory", "compare", *real("graphs_separate_pools", "graphs_deleted"))["pool_comparisons"]
    assert [row["lifecycle"]["removed_segment_bytes"] for row in rows] == [2 * MIB, 64 * MIB, 84 * MIB]


@needs_snapshots
def test_an_exported_pickle_holds_what_pytorch_wrote(work):
    work.tcgd("export", *real("leak_step3", "leak_step8"), "run.tcgd-memory")
    work.tcgd("export", "run.tcgd-memory", "back.pickle")
    back, original = (pickle.loads(path.read_bytes()) for path in (work / "back.pickle", *real("leak_step8")))
    assert back["device_traces"][0] == [{"frames": []} | event for event in original["device_traces"][0][170:]]
    assert back["segments"] == original["segments"]
    # The viewer has a pickle reader of its own, which knows only some instructions.
    known = "APPENDS BINFLOAT BINGET BININT BINUNICODE EMPTY_DICT EMPTY_LIST LONG1 LONG_BINGET MARK MEMOIZE NEWFALSE"
    used = {opcode.name for opcode, _, _ in pickletools.genops((work / "back.pickle").read_bytes())}
    assert used <= {*known.split(), "NEWTRUE", "NONE", "PROTO", "SETITEMS", "STOP", "TUPLE2"}


def loop(steps, body, path):
    """A loop with a buffer whose size varies and a cache that is filled once. `body` adds to each step."""
    allocator, batch = Allocator(), None
    for step in range(max(steps)):
        old, batch = batch, allocator.alloc(1000 * (1 + step * 7 % 5), frames("data.py:5:load"))
        if old:
            allocator.free(old)
        if step == 2:
            allocator.alloc(MIB, frames("model.py:9:cache"))
        for line in (1, 2, *[3, 4, 5] * 6):
            allocator.free(allocator.alloc(4096, frames(f"model.py:{line}:forward")))
        body(allocator, step)
        if step + 1 in steps:
            yield allocator.dump(path / f"{chr(ord('a') + step)}.pickle")


def test_leaks_are_told_from_noise_and_ranked(work):
    joined = []

    def body(allocator, step):
        allocator.alloc(100, frames("util.py:1:make", "train.py:30:log"))
        if step == 0:
            for _ in range(30):
                allocator.alloc(100, frames("util.py:1:make", "train.py:2:setup"))
        joined.append(allocator.alloc(5000 * (step + 1), frames("train.py:40:concatenate")))
        if step:
            allocator.free(joined[-2])

    files = list(loop([2, 4, 6, 8, 10], body, work.path))
    report = work.query("leaks", *files)
    assert_fields(report, steps=8, steps_from="recurrence")
    found = columns(report["leaks"], "site", "bytes_per_step", "blocks_per_step")
    assert found == [("train.py:40", 5000, 0), ("util.py:1", 100, 1)]
    assert report["leaks"][1]["stack"][1]["line"] == 30
    assert work.query("leaks", *files, "--interval", "4")["leaks"][0]["bytes_per_step"] == 2500
    for limit, status in (("4K", 1), ("5K", 0)):
        assert work.tcgd("leaks", *files, "--fail-if", f"growth.requested_bytes > {limit}").status == status
    alone = work.query("leaks", files[-1])["leaks"]
    assert columns(alone, "site", "blocks_per_step") == [("train.py:40", 0), ("util.py:1", 1)]
    fails(work.tcgd("leaks", captures(work / "s.pickle", ["decode"] * 9)), "does not cover two steps")


def pin(allocator, **place):
    allocator.reserve(GIB, **place)
    allocator.alloc(512, frames("train.py:3:tiny"), **place)


FAILURES = {
    "live_tensors": (lambda a: (a.alloc(40 * GIB), pin(a)), 20 * MIB, 0),
    "fragmentation": (lambda a: (a.alloc(GIB), pin(a), pin(a, stream=7)), 3 * GIB // 2, 0),
    "private_pools": (lambda a: (a.alloc(GIB), pin(a, pool=(1, 0))), 100 * MIB, 0),
    "pending_frees": (lambda a: (a.alloc(GIB), a.free(a.alloc(GIB), pending=True)), 100 * MIB, 0),
    "request": (lambda a: a.alloc(GIB), 100 * GIB, 7 * GIB),
    "limit": (lambda a: a.alloc(GIB), 100 * MIB, 7 * GIB),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_what_a_failure_is_blamed_on(work, cause):
    allocator, (prepare, size, free) = Allocator(), FAILURES[cause]
    prepare(allocator)
    allocator.fail(size, free, frames("train.py:8:big"))
    # The exception unwinds before the snapshot is taken.
    for block in [block for segment in allocator.segments for block in segment.blocks]:
        allocator.free(block)
    assert_fields(work.query("pools", allocator.dump(work / "s.pickle"))["oom"], cause=cause, site="train.py:8")


def test_other_processes_are_blamed_given_a_sample(work):
    allocator = Allocator()
    allocator.alloc(GIB)
    allocator.fail(GIB, 0)
    work.tcgd("export", allocator.dump(work / "s.pickle"), "s.tcgd-memory")
    sample = {"0": {"free_bytes": 0, "total_bytes": 8 * GIB}}
    edit_manifest(work / "s.tcgd-memory", lambda manifest: manifest["points"][1].update(device_memory=sample))
    report = work.query("pools", "s.tcgd-memory")
    assert report["oom"]["cause"] == "other_processes"
    assert_fields(report["devices"][0], used_bytes=8 * GIB, cuda_allocator_residual_bytes=7 * GIB)


def test_blocks_and_whatis(work):
    allocator = Allocator(devices=2)
    gone = allocator.alloc(MIB, frames("a.py:1:first"))
    small = allocator.alloc(4, frames("lib/b.py:2:second"))
    big = allocator.alloc(8 * MIB, frames("a.py:3:third"), pool=(0, 1), stream=5)
    other = allocator.alloc(1024, device=1)
    allocator.free(gone, frames("a.py:4:drop"))
    allocator.free(other, pending=True)
    allocator.dump(work / "s.pickle")

    def found(*options):
        return columns(work.query("blocks", "s.pickle", *options)["blocks"], "device", "address")

    def places(*blocks):
        return [(block.segment.device, hex(block.address)) for block in blocks]

    assert found() == found("--device", "0,1") == places(big, other, small)
    assert found("--sort", "address") == places(small, big, other)
    assert found("--sort", "waste")[:1] == found("--match", "b.py:2") == found("--match", "sec*") == places(small)
    assert found("--pool", "0,1") == found("--stream", "5") == found("--min-size", "1.5K") == places(big)
    assert found("--device", "1") == found("--state", "awaiting_free") == places(other)
    assert len(found("--state", "inactive")) == 3 and len(found("--state", "all", "--limit", "1")) == 6
    assert "1 of 3 rows" in work.tcgd("blocks", "s.pickle", "--limit", "1").stdout
    assert [pool["kind"] for pool in work.query("pools", "s.pickle")["pools"]] == ["default", "mempool", "default"]
    assert "[" + "." * 24 + "+" + "." * 23 + "]" in work.tcgd("pools", "s.pickle").stdout

    assert "past the 4 bytes" in work.tcgd("whatis", "s.pickle", hex(small.address + 8), "--device", "0").stdout
    freed = work.query("whatis", "s.pickle", gone.address + 9, "--device", "0")
    assert columns(freed["blocks"], "state", "offset") == [("inactive", 9)]
    assert columns(freed["events"], "action", "site")[1:3] == [("free_requested", "a.py:4"), ("alloc", "a.py:1")]
    assert work.query("whatis", "s.pickle", "0x10")["blocks"] == []
    fails(work.tcgd("whatis", "s.pickle", "fc.weight"), "only a probed process names")
    fails(work.tcgd("pools", "s.pickle", "--device", "4"), "nothing on the devices")
    for option, value in (("--sort", "age"), ("--pool", "1"), ("--min-size", "big"), ("--device", "0,")):
        fails(work.tcgd("blocks", "s.pickle", option, value), option, f"'{value}'")


def test_a_gap_costs_only_its_interval(work):
    allocator, files = Allocator(), []
    allocator.alloc(512, frames("t.py:1:kept"))
    for label, keep in (("a", None), ("b", None), ("c", 2), ("d", None)):
        for _ in range(3):
            allocator.free(allocator.alloc(1024, frames(f"t.py:2:{label}")))
        allocator.alloc(2048, frames("t.py:3:grown"))
        files.append(allocator.dump(work / f"{label}.pickle", 10 if label == "d" else keep))
    report = work.query("memory", "timeline", *files, "--events", "--lifetimes")
    assert [pair["attribution_status"]["events"]["complete"] for pair in report["point_comparisons"]] == [1, 0, 0]
    assert "no events from 'b' to 'c' on device 0: the history is truncated" in report["warnings"][0]
    lifetimes = report["allocation_lifetimes"]
    cohorts = {cohort["stack_frames"][0]["name"]: cohort for cohort in lifetimes["cohorts"]}
    assert not lifetimes["history_complete"] and cohorts["b"]["born_count"] == 3 and "c" not in cohorts
    assert [birth["origin"] for birth in cohorts["grown"]["births"]][:2] == ["event", "range_boundary"]
    assert cohorts["kept"]["born_count"] == 0 and cohorts["grown"]["event_owner_peak_bytes"] == 4 * 2048
    fails(work.execute("tcgd-memory", "allocation-lifetimes", "none"), "tcgd-memory: error: ", "none")


def captures(path, order, shift=0, size=MIB):
    allocator = Allocator()
    for number, name in enumerate(order, 1):
        line = {"prefill": 10, "decode": 20}[name] + shift
        for inner in (1, 2):
            stack = frames(f"model.py:{inner}:forward", f"/v{shift}/run.py:{line}:{name}")
            allocator.alloc(size * (4 if name == "decode" else 1), stack, pool=(number, 0))
    return allocator.dump(path)


def test_private_pools_pair_by_their_site(work):
    files = captures(work / "a.pickle", ["prefill", "decode"]), captures(work / "b.pickle", ["decode", "prefill"], 3)

    def pairs(*options):
        rows = work.query("memory", "compare", *files, *options)["pool_comparisons"]
        return [(row["match"], row["delta"]["allocated_bytes"]) for row in rows]

    assert pairs() == [("capture_site", 0)] * 2
    assert pairs("--pool-map", "0:1,0=0:1,0+0:2,0=0:2,0") == [("mapped", 6 * MIB), ("mapped", -6 * MIB)]


def test_fail_if(work):
    old, new = captures(work / "a.pickle", ["prefill"]), captures(work / "b.pickle", ["prefill"], size=2 * MIB)
    for command, condition, status in [
        (["compare", old, new], "growth.private_bytes > 1M", 1),
        (["compare", old, new], "reserved_bytes > 2 * prev.reserved_bytes", 0),
        (["phases", old, new], "allocated_bytes == 4MiB && growth.allocated_bytes == 2MB", 1),
        (["timeline", old], "growth.block_count >= 2 && device == 0", 1),
        (["summary", old], "allocated_bytes > 2M", 0),
        (["summary", old], "free_bytes < 1G", 3),
        (["summary", old], "alocated_bytes > 1", 2),
    ]:
        result = work.tcgd("memory", *command, "--fail-if", condition)
        assert result.status == status, (condition, result)
    assert "did you mean allocated_bytes" in result.stderr
    assert work.repl(commands=[f"memory summary {old} --fail-if allocated_bytes>1M"]).expect("stopped")
    for rank in (0, 1):
        work.tcgd("export", captures(new, [("prefill", "decode")[rank]]), f"{rank}.tcgd-memory")
        edit_manifest(work / f"{rank}.tcgd-memory", lambda manifest, rank=rank: manifest.update(rank=rank, name="job"))
    report = work.query("memory", "group", ".", "--fail-if", "allocated_bytes > 3M")
    assert report["fail_if"]["hits"] == [{"rank": 1, "device": 0, "at": "b"}]


def test_what_a_later_pytorch_adds_is_passed_over(work):
    allocator = Allocator()
    allocator.alloc(512, [{"filename": "<eval_with_key>", "line": 1, "name": "f", "fx_node_name": "relu", "new": 1}])
    snapshot = allocator.snapshot()
    snapshot["novelty"] = {"a": {1.5, None}, "b": b"x", "c": 1 << 80}
    snapshot["segments"][0]["colour"] = "red"
    snapshot["device_traces"][0].append({"action": "annotate", "note": [1]})
    for protocol in range(2, 6):
        (work / "s.pickle.gz").write_bytes(gzip.compress(pickle.dumps(snapshot | {"novelty": 1.5}, protocol)))
        assert work.query("pools", "s.pickle.gz")["pools"][0]["allocated_bytes"] == 512
    (work / "s.pickle").write_bytes(pickle.dumps(snapshot))
    text = work.tcgd("memory", "lifetimes", "s.pickle").stdout
    assert "unknown action 'annotate'" in text and "[FX relu]" in text


class Exploit:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_bad_snapshots(work):
    allocator = Allocator()
    allocator.alloc(512)
    good = allocator.snapshot()

    def with_segment(**changes):
        return pickle.dumps(good | {"segments": [good["segments"][0] | changes]})

    for content, cause in [
        (pickle.dumps(good | {"extra": Exploit()}), "asks to import posix.mkdir, which is refused"),
        (pickle.dumps(good)[:-20], "truncated"),
        (b"", "is empty"),
        (b"PK\3\4", "torch.save"),
        (pickle.dumps({"weights": 1}), "not an allocator snapshot"),
        (with_segment(total_size="2"), 'segment 0: "total_size" is not a whole number'),
        (with_segment(total_size=1024), "blocks add up to"),
        (with_segment(allocated_size=0), "not the sum of its blocks"),
        (pickle.dumps(good | {"segments": good["segments"] * 2}), "overlaps"),
    ]:
        (work / "bad.pickle").write_bytes(content)
        fails(work.tcgd("pools", "bad.pickle"), "bad.pickle", cause)
    assert not (work / "made").exists()


def rewrite_payload(bundle, kind, change):
    def update(manifest):
        point = manifest["points"][1]
        payload = json.loads(gzip.decompress((bundle / point[f"{kind}_file"]).read_bytes()))
        change(payload)
        (bundle / point[f"{kind}_file"]).write_bytes(content := gzip.compress(json.dumps(payload).encode()))
        point[f"{kind}_sha256"] = hashlib.sha256(content).hexdigest()

    edit_manifest(bundle, update)


def leave_bundle(bundle):
    (bundle / "states/0001.json.gz").rename(bundle.parent / "outside")
    (bundle / "states/0001.json.gz").symlink_to("../../outside")


def misplace_a_free(events):
    next(entry for entry in events["devices"][0]["entries"] if entry["action"] == "free_requested")["addr"] = 16


DAMAGE = {
    "0002-0003.json.gz: its SHA-256": lambda b: os.truncate(b / "events/0002-0003.json.gz", 99),
    "states/0003.json.gz: No such file": lambda b: (b / "states/0003.json.gz").unlink(),
    "leads out of the bundle": leave_bundle,
    "manifest.json: it is not JSON: line": lambda b: os.truncate(b / "manifest.json", 500),
    "format_version": lambda b: edit_manifest(b, lambda m: m.update(format_version=2)),
    "1: an earlier point has the label 'a'": lambda b: edit_manifest(b, lambda m: m["points"][1].update(label="a")),
    "but the manifest says": lambda b: rewrite_payload(b, "state", lambda state: state["segments"].pop()),
    "not those that the manifest counts": lambda b: rewrite_payload(
        b, "event", lambda e: e["devices"][0]["entries"].pop()
    ),
    "a free where nothing is allocated (1 on device 0, 0x10)": lambda b: rewrite_payload(b, "event", misplace_a_free),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_verify_finds_damage(work, cause):
    bundle = random_run(work, "run", 0)
    assert work.query("verify", bundle)["points"] == 4
    DAMAGE[cause](bundle)
    fails(work.tcgd("verify", "run.tcgd-memory"), "run.tcgd-memory", cause)


def test_nothing_is_overwritten_unasked(work):
    source = captures(work / "a.pickle", ["decode"])
    work.write("mine", name="notes.tcgd-memory/notes.txt")
    fails(work.tcgd("export", source, "notes.tcgd-memory", "--force"), "is left alone")
    fails(work.tcgd("export", source, source), "add --force to replace it")
    fails(work.tcgd("export", source, "out.txt"), ".tcgd-memory or .pickle")
    assert [work.tcgd("export", source, "b.tcgd-memory", "--force").status for _ in "12"] == [0, 0]
    report = ["memory", "timeline", source, "--output", "notes.tcgd-memory"]
    fails(work.tcgd(*report), "--force")
    assert work.tcgd(*report, "--force", "--events").status == work.tcgd(*report, "--force").status == 0
    names = {path.name for path in (work / "notes.tcgd-memory").iterdir()}
    assert "events.csv" not in names and {"notes.txt", "pools.csv", "report.html"} <= names


def test_a_table_in_an_ascii_locale(work):
    allocator = Allocator()
    allocator.alloc(512, frames("d\u00e9j\u00e0\u0378.py:1:f"))
    result = work.tcgd("blocks", allocator.dump(work / "s.pickle"), env={"LC_ALL": "C"})
    assert result.status == 0 and "d\u00e9j\u00e0" in result.stdout


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("command", [["summary"], ["timeline", "--stacks", "--events", "--lifetimes"]])
def test_text_stays_text(work, command):
    allocator, name = Allocator(), "=<script>\x1b[2J.py"
    allocator.alloc(512, frames(f"{name}:1:<img>"), pool=(1, 0))
    result = work.tcgd("memory", *command, allocator.dump(work / "@<b>.pickle"), "--output", "a/out")
    page = Page(work / "a/out/report.html")
    assert result.status == 0 and "\x1b" not in result.stdout and "=<script>\\x1b[2J.py" in result.stdout
    assert "svg" in page.tags and not page.tags & {"script", "img", "b", "link"} and "=<script>" in page.text
    cells = [cell for path in work.path.glob("a/out/*.csv") for row in csv.reader(path.open()) for cell in row]
    assert "'@<b>" in cells and not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


MODULE_CALL = "torch/nn/modules/module.py:1700:_call_impl"


def train_layers(path, steps, in_modules=True, backward=True):
    """Twelve equal layers, whose activations backward frees. Each step keeps its loss."""
    allocator = Allocator()
    allocator.time = 0  # so that a longer run continues a shorter one
    callers = [MODULE_CALL, "model.py:20:forward", MODULE_CALL] * in_modules + ["train.py:9:<module>"]
    for _ in range(steps):
        activations = []
        for _ in range(12):
            product = allocator.alloc(4096, frames("model.py:5:forward", *callers))
            activations.append(allocator.alloc(4096, frames("model.py:6:forward", *callers)))
            allocator.free(product)
        if backward:
            allocator.free(allocator.alloc(4096, frames("train.py:10:<module>")))
            if not in_modules:
                allocator.free(allocator.alloc(4, frames("train.py:12:<module>")))
            allocator.alloc(4, frames("train.py:11:<module>"))
            for activation in reversed(activations):
                allocator.free(allocator.alloc(4096))
                allocator.free(activation)
    return allocator.dump(path)


@pytest.mark.parametrize("in_modules", [True, False])
def test_equal_layers_are_not_steps(work, in_modules):
    for steps in 1, 2:
        fails(work.tcgd("leaks", train_layers(work / "s.pickle", steps, in_modules)), "does not cover two steps")
    report = work.query("leaks", train_layers(work / "s.pickle", 6, in_modules))
    assert columns(report["leaks"], "site", "bytes_per_step") == [("train.py:11", 4)]
    report = work.query("leaks", *(train_layers(work / f"{steps}.pickle", steps, in_modules) for steps in (3, 4)))
    assert (report["steps"], *columns(report["leaks"], "site", "bytes_per_step")) == (1, ("train.py:11", 4))


def test_the_activations_of_one_forward_pass_are_no_leak(work):
    fails(work.tcgd("leaks", train_layers(work / "s.pickle", 1, backward=False)), "does not cover two steps")


def test_what_is_freed_by_the_end_did_not_leak(work):
    allocator, held = Allocator(), []
    for _ in range(8):
        allocator.free(allocator.alloc(4096, frames("train.py:1:step")))
        held.append(allocator.alloc(4096, frames("train.py:2:step")))
    assert len(work.query("leaks", allocator.dump(work / "s.pickle"))["leaks"]) == 1
    for block in held:
        allocator.free(block)
    assert work.query("leaks", allocator.dump(work / "s.pickle"))["leaks"] == []


def test_the_site_of_a_stack_with_no_python(work):
    plumbing = [
        "torch::unwind::unwind()",
        "torch::CapturedTraceback::gather(bool, bool, bool)",
        "c10::cuda::CUDACachingAllocator::Native::NativeCachingAllocator::allocate(unsigned long)",
        "at::native::empty_cuda(c10::ArrayRef<long>)",
    ]
    operator = "at::_ops::mm::call(at::Tensor const&, at::Tensor const&)"
    node = "torch::autograd::generated::AddmmBackward0::apply(std::vector<at::Tensor>&&)"
    below = ["torch::autograd::Engine::thread_main(std::shared_ptr<GraphTask> const&)", "start_thread", "clone3"]
    allocator = Allocator()
    for size, names in (3 * MIB, [operator, node]), (2 * MIB, [operator]), (MIB, []):
        allocator.alloc(size, [{"filename": "??", "line": 0, "name": name} for name in (*plumbing, *names, *below)])
    path = allocator.dump(work / "s.pickle")
    assert [block["function"] for block in work.query("blocks", path)["blocks"]] == [node, operator, None]
    assert "unwind" not in work.tcgd("memory", "summary", path).stdout
