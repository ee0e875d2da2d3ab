"""tcgd-memory against the real torch-cudagraph-debug, on bundles that tcgd has exported."""

import shutil

import pytest
from allocators import (
    MIB,
    SNAPSHOTS,
    assert_agreement,
    edit_manifest,
    needs_peer,
    needs_snapshots,
    random_run,
    run_both,
)

pytestmark = needs_peer

ALL = "--stacks --events --lifetimes --output OUT"
AD = "--reference-point a --candidate-point d"
PHASES = "--baseline-start a --baseline-end c --candidate-start b --candidate-end d"
ONE, TWO = "old/0.tcgd-memory", "new/0.tcgd-memory"
RUNS = [ONE, TWO, "old/1.tcgd-memory", "new/1.tcgd-memory"]
REPORTS = [
    *(f"timeline {run} {ALL}" for run in RUNS),
    f"summary {ONE}",
    f"timeline {ONE} --only-changed --depth pool --output OUT",
    f"allocation-lifetimes {ONE} --output OUT --limit 3",
    f"allocation-lifetimes {ONE} --active-at b --output OUT",
    f"allocation-lifetimes {TWO} --active-at b --through b --output OUT",
    f"allocation-lifetimes {TWO} --born-between b c --output OUT --stack-depth 1",
    f"allocation-lifetimes {TWO} --born-between a b --through c --output OUT",
    f"compare-points {ONE} {AD} {ALL}",
    f"compare-points {TWO} {TWO} --reference-point b --candidate-point c {ALL} --only-changed",
    f"compare-points {ONE} {TWO} {AD} --stacks --output OUT",
    f"compare-points {ONE} {TWO} {AD} --stacks --pool-map 0:1,0=0:1,0 --pool-map 1:1,0=1:1,0 --output OUT",
    f"compare-points {ONE} {TWO} {AD} --stacks --pool-map 0:1,0=1:1,0 --output OUT --only-changed",
    f"compare-points {ONE} {TWO} {AD} --device-map 0=1 --device-map=1=0 --output OUT",
    f"compare-phases {ONE} {TWO} {PHASES} {ALL} --pool-map 0:1,0=0:10,0",
    f"compare-phases {ONE} {TWO} {PHASES} --device-map 1=0 --only-changed --output OUT",
    "group-summary old --output OUT",
    "group-summary new --output OUT",
    f"compare-run-group-phases old new {PHASES} {ALL} --pool-map 0@0:1,0=0:1,0 --device-map 1@0=1",
]
REAL = [f"timeline {name}.tcgd-memory {ALL}" for name in ("leak", "graphs", "pending")]
REAL += [f"allocation-lifetimes {name}.tcgd-memory --output OUT" for name in ("expandable", "oom", "fragmentation")]
ERRORS = [
    "",
    "timeline",
    "timeline nowhere",
    f"timeline {ONE} --limit 0",
    f"timeline {ONE} --depth block",
    f"timeline {ONE} --output old",
    f"summary {ONE} --output OUT",
    "timeline gap.tcgd-memory --events",
    "allocation-lifetimes gap.tcgd-memory",
    f"allocation-lifetimes {ONE} --active-at c --through b",
    f"allocation-lifetimes {ONE} --active-at a --born-between a b",
    f"allocation-lifetimes {ONE} --born-between c b",
    f"compare-points {ONE} --reference-point a",
    f"compare-points {ONE} --reference-point b --candidate-point a",
    f"compare-points {ONE} --reference-point a --candidate-point z",
    f"compare-points {ONE} {AD} --device-map 0=1",
    f"compare-points {ONE} {TWO} {AD} --events",
    f"compare-points {ONE} {TWO} {AD} --device-map 0=5",
    f"compare-points {ONE} {TWO} {AD} --device-map 0=1 --device-map 1=1",
    f"compare-points {ONE} {TWO} {AD} --pool-map 0:0,0=0:1,0",
    f"compare-points {ONE} {TWO} {AD} --pool-map 0:7,0=0:1,0",
    f"compare-points {ONE} {TWO} {AD} --pool-map 0:1,0=0:1,0 --device-map 0=1",
    f"compare-points {ONE} {TWO} {AD} --pool-map 1,0=1,0",
    f"compare-phases {ONE} {ONE} {PHASES}",
    "group-summary empty",
    "group-summary old/0",
    f"compare-run-group-phases old new {PHASES} --device-map 0=1",
    f"compare-run-group-phases old new {PHASES} --device-map 2@0=1",
]


def join_group(bundle, name, rank):
    def change(manifest):
        manifest.update(name=name, rank=rank, world_size=3, group_id=name)
        for point in manifest["points"]:
            sample = {"free_bytes": (900 - 10 * point["index"] - rank) * MIB, "total_bytes": 1000 * MIB}
            point["device_memory"] = {"0": sample, "3": sample} if point["index"] != 1 or name == "new" else {}

    edit_manifest(bundle, change)


@pytest.fixture(scope="module")
def results(module_work):
    work = module_work
    for seed, run in enumerate(RUNS):
        bundle = random_run(
            work, run.removesuffix(".tcgd-memory"), seed, expandable=seed in (1, 2), pools_in_trace=seed == 3
        )
        join_group(bundle, run[:3], int(run[4]))
    (work / "empty").mkdir()
    shutil.copytree(work / ONE, work / "gap.tcgd-memory")
    edit_manifest(work / "gap.tcgd-memory", lambda manifest: manifest["points"][2].update(history=[]))
    if not SNAPSHOTS.is_dir():
        return run_both(work, REPORTS + ERRORS)
    files = {"leak": ["leak_step3", "leak_step8"], "graphs": ["graphs_separate_pools", "graphs_deleted"]}
    files |= {"pending": ["awaiting_free", "awaiting_free_done"]}
    for name in ("leak", "graphs", "pending", "expandable", "oom", "fragmentation"):
        work.tcgd("export", *(SNAPSHOTS / f"{stem}.pickle" for stem in files.get(name, [name])), f"{name}.tcgd-memory")
    return run_both(work, REPORTS + ERRORS + REAL)


def test_both_tools_give_the_same_reports(results):
    for line in REPORTS:
        print(line)
        assert_agreement(*results[line])


@needs_snapshots
def test_both_tools_agree_on_what_pytorch_wrote(results):
    for line in REAL:
        print(line)
        assert_agreement(*results[line])


def test_both_tools_refuse_the_same_requests(results):
    for line in ERRORS:
        theirs, ours, _, _ = results[line]
        assert (theirs.status, ours.status, ours.stderr[:20]) == (2, 2, "tcgd-memory: error: "), line
