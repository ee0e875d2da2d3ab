"""Jobs of several ranks: the first stop, the other ranks, timeouts, gdb, and several launchers."""

import json
import os
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ranks import JOB

from harness import PRELUDE, assert_fields, columns

#: In step 2 rank 0 makes a NaN in its last layer. Rank 1 makes one in its first, but only once rank 0 has.
#: Rank 2 is healthy, and rank 3 never gets there. Their timeout is 3 s, which --hold must lengthen.
RACE = """
class Gate(nn.Module):
    def __init__(self, spoiler):
        super().__init__()
        self.spoiler, self.step = spoiler, -1

    def forward(self, x):
        rank, self.step = dist.get_rank(), self.step + 1
        if self.step != 2:
            return x + 0
        while self.spoiler == 1 and rank in (1, 2) and not os.path.exists("spoiled"):
            time.sleep(0.01)
        time.sleep({0: 0, 3: 10_000}.get(rank, 0.3))
        if rank == self.spoiler:
            open("spoiled", "w").close()
        return x * (float("nan") if rank == self.spoiler else 1)


def race(rank):
    group = dist.new_group(timeout=datetime.timedelta(seconds=3))
    for each in (dist.group.WORLD, group):
        timeout = each._get_backend(torch.device("cpu")).options._timeout
        os.write(1, f"timeout {timeout.total_seconds()}\\n".encode())
    train(DDP(net("model", Gate(1), Gate(0))), rank)


job(4, race)
"""


@pytest.fixture(scope="module")
def race(module_work):
    module_work.write(JOB, RACE)
    commands = ["run", "info ranks --json", "rank 2", "info stop --json", "rank 3", "where --json", "rank 0"]
    return module_work.run(*commands, "info stop --json", "rank 2", options=["--hold"])


class TestRace:
    def test_the_first_stop_is_the_earliest_and_not_the_first_to_come(self, race):
        expected = [(1, 1, 2, "model.1"), (2, 0, 2, "model.2")]
        assert columns(race.expect("stopped").stops, "number", "rank", "step", "culprit") == expected
        assert race.stderr.index("Stop 1") < race.stderr.index("Stop 2")

    def test_each_rank_that_can_is_halted(self, race):
        rows = [(0, "stopped", False), (1, "stopped", True), (2, "paused", False), (3, "running", False)]
        assert columns(race.answers[0]["ranks"], "rank", "state", "current") == rows
        assert "Others: rank 0 stopped too; rank 2 paused; rank 3 not halted" in race.stderr

    def test_queries_are_about_the_chosen_rank(self, race):
        assert_fields(race.answers[1], reason="pause", rank=2)
        assert_fields(race.answers[2]["last_probe"], probe="model.1:in", step=2)
        assert_fields(race.answers[3], reason="nonfinite", rank=0)

    def test_hold_lengthens_the_timeout_of_every_group(self, race):
        assert re.findall(r"timeout (\d+)", race.stdout) == ["86400"] * 8
        assert "times out after 24 h." in race.stderr

    def test_the_job_is_ended_without_a_word_from_it(self, race):
        assert "Traceback" not in race.stderr
        assert not [row for row in race.answers[0]["ranks"] if os.path.exists(f"/proc/{row['pid']}")]

    def test_the_dump_has_every_rank(self, race, module_work):
        commands = ["info stop", "info ranks", "rank 2", "where", "print", "rank 4"]
        dump = module_work.repl("open", race.report["dump"], commands=commands)
        assert_fields(dump.answers[0], rank=1, culprit="model.1")
        assert [row["state"] for row in dump.answers[1]["ranks"]] == ["stopped", "stopped", "paused", "not halted"]
        assert any(frame["function"] == "race" for frame in dump.answers[2]["stack"]) and dump.answers[3]["values"]
        assert "there is no rank 4" in dump.stderr


def test_the_absent_ranks_of_a_huge_job_share_rows(work):
    work.write("import torch; torch.nn.Identity()(torch.zeros(1) / 0)")
    commands = "break nonfinite", "run", "info ranks --json", "info ranks"
    result = work.run(*commands, env={"RANK": 5, "WORLD_SIZE": 200_000}).expect("stopped")
    rows = [(0, 5, "missing"), (5, 1, "stopped"), (6, 199_994, "missing")]
    assert columns(result.answers[0]["ranks"], "rank", "count", "state") == rows
    assert "Others: ranks 0 to 4, 6 to 199999 not probed here" in result.stderr
    assert re.search(r"6 to 199999 .* missing", result.stdout + result.stderr)


def test_gdb_and_a_childs_stop(work):
    work.write(
        JOB,
        """
        def spoil(rank):
            model = net("model")
            train(DDP(model), rank, lambda step: (step, rank) == (2, 1) and nudge(model.model[0].bias))


        job(2, spoil)
        """,
    )
    result = work.gdb("tcgd break rank-drift", "run", "tcgd print --json", "tcgd verdict --json", "tcgd quit")
    assert_fields(result.stop, reason="rank-drift", rank=1, step=2)
    assert len(result.stops) == 1
    assert "Stop 1, rank-drift: model.0.bias:param" in result.stdout and len(result.answers[0]["values"]) == 6


#: With "fault", rank 1 differs in the first layer of step 3, and rank 0 sooner by the clock, in the last.
NODE = """
import time

import torch.distributed as dist

dist.init_process_group("gloo")
rank, fault = dist.get_rank(), "fault" in sys.argv
net = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 2))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(rank)
for step in range(5):
    if fault and step == 3:
        net[1 - rank].bias.data += 1
        time.sleep(rank)
    model(torch.randn(3, 4)).square().mean().backward()
    optimizer.step()
dist.barrier()
os._exit(0)
"""


def launch_two(work, *commands, args=()):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]

    def launch(node):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1", "train.py"]
        return work.run(*commands, program=torchrun, args=args, env={"GLOO_SOCKET_IFNAME": "lo"})

    with ThreadPoolExecutor() as pool:
        return list(pool.map(launch, range(2)))


@pytest.fixture(scope="module")
def nodes(module_work):
    work = module_work.subfolder("nodes")
    work.write(PRELUDE, NODE)
    (work / "good.tcgd/rank-7").mkdir(parents=True)
    (work / "good.tcgd/manifest.json").write_text(json.dumps({"format": "tcgd-bundle", "format_version": 1}))
    work.healthy = launch_two(work, "record good.tcgd --force", "break rank-drift")
    return work


class TestTwoLaunchers:
    def test_they_replace_an_old_recording_by_one_with_both_ranks(self, nodes):
        assert [result.expect("clean").stops for result in nodes.healthy] == [[], []]
        rows = nodes.query("info", "ranks", "good.tcgd")["ranks"]
        assert columns(rows, "rank", "state", "step") == [(0, "complete", 4), (1, "complete", 4)]

    def test_each_says_which_ranks_it_lacks(self, nodes):
        assert nodes.healthy[0].report["notes"] == ["1 of the job's 2 ranks was not probed here, such as rank 1"]

    def test_they_agree_on_the_first_stop_and_write_one_dump(self, nodes):
        results = launch_two(nodes, "reference good.tcgd", args=["fault"])
        assert [path.name for path in nodes.path.glob("tcgd-stop*")] == ["tcgd-stop-1.tcgd"]
        for report in (*(result.report for result in results), nodes.query("verdict", "tcgd-stop-1.tcgd")):
            assert report["verdict"] == "stopped"
            assert columns(report["stops"], "rank", "step", "culprit") == [(1, 3, "0"), (0, 3, "1")], results
        assert "The job's first stop is under another launcher" in results[0].stderr

    def test_missing_and_incomplete_ranks_are_shown(self, nodes):
        shutil.copytree(nodes / "good.tcgd", nodes / "torn.tcgd", ignore=shutil.ignore_patterns("rank-0"))
        log = nodes / "torn.tcgd/rank-1/log"
        log.write_bytes(log.read_bytes()[:-500])
        result = nodes.tcgd("info", "ranks", "torn.tcgd", "--json")
        assert columns(result.answers[0]["ranks"], "rank", "state") == [(0, "missing"), (1, "incomplete")]
        assert "torn.tcgd lacks rank 0 of 2" in result.stderr
