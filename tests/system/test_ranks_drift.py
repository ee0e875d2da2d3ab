"""`break rank-drift`: quiet on healthy jobs of every layout, and right about the step and the rank on faulty ones."""

import re

import pytest
from ranks import JOB

from harness import assert_fields, columns

HEALTHY = """
def ddp(rank):
    '''Batch norm's buffers, dropout and the ignored bias all differ between ranks.'''
    model = net("ddp", nn.BatchNorm1d(6), nn.Dropout())
    DDP._set_params_and_buffers_to_ignore_for_model(model, ["ddp.0.bias"])
    torch.manual_seed(rank)
    train(DDP(model), rank)


def keys_are_removed(rank):
    model, counts = DDP(net("keys")), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for steps in (1, 30):
        train(model, rank, optimizer=optimizer, steps=steps)
        dist.barrier()
        counts.append(dist.distributed_c10d._get_default_store().num_keys())
    print(f"keys grew by {counts[1] - counts[0]}")


def zero(rank):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DDP(net("zero"))
    train(model, rank, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))


def pairs(rank):
    '''Two replicas each of two models that have the same names.'''
    train(DDP(net("pairs"), process_group=dist.new_subgroups(2)[0]), rank)


def hybrid(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
    train(fully_shard(net("hybrid"), mesh=mesh), rank)


def sharded(rank):
    train(fully_shard(net("sharded"), mesh=init_device_mesh("cpu", (2,))), rank)


def flat(rank):
    from torch.distributed.fsdp import FullyShardedDataParallel

    train(FullyShardedDataParallel(net("flat"), device_id=torch.device("cpu")), rank)


def unrelated(rank):
    '''Nothing says that these are replicas.'''
    train(net("unrelated"), rank)


def counted_apart(rank):
    import tcgd

    for _ in range(rank):
        tcgd.step("head start")
    train(DDP(net("apart")), rank)


for size, function in ((2, ddp), (2, zero), (4, pairs), (4, hybrid), (2, sharded), (2, flat), (2, unrelated)):
    job(size, function)
job(2, counted_apart)
job(2, keys_are_removed, store=lambda rank, path: dist.TCPStore("127.0.0.1", port, 2, rank == 0))
"""

FREE_PORT = """
import socket

with socket.socket() as spare:
    spare.bind(("127.0.0.1", 0))
    port = spare.getsockname()[1]
"""

FAULTY = """
def outvoted(rank):
    model = net("outvoted")
    train(DDP(model), rank, lambda step: (step, rank) == (2, 0) and nudge(model.outvoted[1].bias))


def hybrid(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
    model = fully_shard(net("hybrid"), mesh=mesh)
    train(model, rank, lambda step: (step, rank) == (3, 3) and nudge(model.hybrid[0].weight))


def manual(rank):
    model = net("manual")
    train(model, rank, lambda step: average(model) or (step, rank) == (1, 1) and nudge(model.manual[1].weight))


job(3, outvoted)
job(4, hybrid)
job(2, manual)
"""


@pytest.fixture(scope="module")
def healthy(module_work):
    module_work.write(JOB, FREE_PORT, HEALTHY)
    rules = [f"break rank-drift {name}.*" for name in ("ddp", "zero", "pairs", "hybrid", "apart", "keys")]
    rules += ["break rank-drift sharded.*", "break rank-drift *flat*"]
    return module_work.run(*rules, "break rank-drift", "run", "info rules --json")


@pytest.fixture(scope="module")
def faulty(module_work):
    module_work.write(JOB, FAULTY)
    result = module_work.run("break rank-drift", "break rank-drift manual.*", options=["--keep-going"])
    result.by_model = {stop["probe"].partition(".")[0]: stop for stop in result.expect("stopped").stops}
    return result


def test_healthy_jobs_do_not_stop_and_their_replicas_are_compared(healthy):
    assert healthy.stops == [] and healthy.report["errors"] == [] and "no-replica" not in healthy.not_covered, healthy
    judged = [rule["judged"] for rule in healthy.answers[0]["rules"]]
    assert all(judged[:6]) and judged[6:8] == [0, 0]


def test_a_rule_that_matches_only_shards_is_a_doubt(healthy):
    assert [doubt[:6] for doubt in healthy.expect("inconclusive").report["doubts"]] == ["rule 7", "rule 8"]


def test_the_store_does_not_fill_up(healthy):
    growth = [int(count) for count in re.findall(r"keys grew by (-?\d+)", healthy.stdout)]
    assert len(growth) == 2 and max(growth) <= 3


def test_the_majority_outvotes_rank_0(faulty):
    stop = faulty.by_model["outvoted"]
    assert_fields(stop, reason="rank-drift", rank=0, step=2, phase="optimizer", culprit="outvoted.1")
    assert_fields(stop, probe="outvoted.1.bias:param", drift={"odd": [0], "agreeing": [1, 2], "tied": False})
    assert "outvoted.1.bias:param on rank 0 differs from ranks 1, 2" in faulty.stderr


def test_a_shard_is_compared_with_its_own_replica(faulty):
    assert_fields(faulty.by_model["hybrid"], rank=3, step=3, drift={"odd": [3], "agreeing": [1], "tied": True})


def test_a_pattern_names_replicas_that_nothing_wraps(faulty):
    assert_fields(faulty.by_model["manual"], rank=1, step=1, rule=2, probe="manual.1.weight:param")
    assert "No value has a majority" in faulty.stderr


def test_only_odd_ranks_stop(faulty):
    assert columns(faulty.stops, "step", "rank") == [(1, 1), (2, 0), (3, 3)]


def test_drift_in_the_last_update_is_reported_though_the_odd_rank_never_learns(work):
    work.write(
        JOB,
        """
        def last(rank):
            def fault(step):
                if (step, rank) == (5, 1):
                    nudge(model.last[0].bias)
                while (step, rank) == (5, 0) and not os.path.exists("updated"):
                    time.sleep(0.01)

            model = net("last")
            train(DDP(model), rank, fault)
            open("updated", "w").close()


        job(2, last)
        """,
    )
    result = work.run("break rank-drift")
    assert columns(result.expect("stopped").stops, "rank", "step", "probe") == [(1, 5, "last.0.bias:param")]
    assert "Rank 0 saw this" in result.stderr


def test_a_frozen_store_does_not_hold_up_the_job(work):
    work.write(
        JOB,
        FREE_PORT,
        """
        import signal

        host = os.fork()
        if not host:
            server = dist.TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False)
            time.sleep(600)


        def freeze(rank):
            train(DDP(net("model")), rank, lambda step: (step, rank) == (3, 0) and os.kill(host, signal.SIGSTOP))
            print("done")


        try:
            job(2, freeze, store=lambda rank, path: dist.TCPStore("127.0.0.1", port))
        finally:
            os.kill(host, signal.SIGKILL)
        """,
    )
    result = work.run("break rank-drift").expect("inconclusive")
    assert result.stdout.count("done") == 2 and "nothing was compared from step 3 on" in result.report["doubts"][0]


def test_only_parameters_can_be_compared(work):
    assert "not the role out" in work.run("break rank-drift *:out").expect("error").stderr
