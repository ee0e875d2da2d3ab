"""`profile`: torch.profiler on a program that knows nothing of it."""

import sys

import pytest

from harness import PRELUDE, TRAIN, assert_fields, columns
from jobs import training

pytestmark = pytest.mark.fork_server


def steps_in(work, *paths):
    ranks = work.query("trace", "events", *paths, "--name", "^ProfilerStep")["ranks"]
    return {rank["rank"]: [event["step"] for event in rank["events"]] for rank in ranks}


def test_a_script_profiles_from_step_1_with_the_probes_at_rest(work):
    work.write(TRAIN)
    result = work.run("profile 2").expect("clean")
    assert "Profiled 2 steps to tcgd-profile-1.json" in result.stderr and "aten::addmm" in result.stderr
    assert steps_in(work, "tcgd-profile-1.json") == {0: [1, 2]} and result.report["coverage"]["steps"] == 3
    (rank,) = work.query("trace", "stacks", "tcgd-profile-1.json", "--step", 2, "--name", "^aten::addmm$")["ranks"]
    assert rank["operators"][0]["count"] == 2
    assert "add --force" in work.run("profile 2 tcgd-profile-1.json").expect("error").stderr
    assert "from 1 to" in work.run("profile 0").expect("error").stderr


def test_at_a_stop_it_runs_those_steps_and_halts_again(work):
    work.write(TRAIN)
    commands = "break step 0", "run", "profile 2 a.json.gz", "info stop --json", "profile 9 b.json"
    result = work.run(*commands, options=["--no-dump"]).expect("stopped")
    assert steps_in(work, "a.json.gz") == {0: [1, 2]} and result.answers[0]["step"] == 3
    assert "times include the probes" in result.stderr and "Profiled only 1 step to b.json" in result.stderr


def test_in_gdb(work):
    work.write(TRAIN)
    result = work.gdb("tcgd break step 0", "run", "tcgd delete", "tcgd profile 2 a.json", "tcgd quit")
    assert steps_in(work, "a.json") == {0: [1, 2]} and "Where the time went" in result.output
    assert "step 2 loss" in result.stdout and "step 3 loss" not in result.stdout


def test_an_attached_job_goes_on_unharmed(work):
    with training(work, "inject") as job:
        for name in "a.json", "b.json":
            result = job.attach(f"profile 3 {name}")
            assert_fields(result.answers[0]["ranks"][0], steps=3)
            assert work.tcgd("trace", "validate", name).status == 0
        job.advance()
        assert job.lines[-1][2] == "bare"
        job.assert_unharmed()


def test_each_rank_writes_its_own_trace_and_steps_need_no_optimizer(work):
    program = """
        import time

        child = os.fork()
        os.environ["RANK"] = "0" if child else "1"
        model = nn.Linear(4, 4)
        for step in range(4):
            model(torch.ones(step + 1, 4))
            open(f"{step}-{bool(child)}", "w").close()
            while not os.path.exists(f"{step}-{not child}"):
                time.sleep(0.01)
        if child:
            os.wait()
    """
    work.write(PRELUDE, program)
    result = work.repl(commands=["profile 2 job.json", f"run -- {sys.executable} train.py"])
    assert steps_in(work, "job.json", "job.rank-1.json") == {0: [1, 2], 1: [1, 2]}
    assert columns(result.answers[0]["ranks"], "rank", "steps") == [(0, 2), (1, 2)]


def test_it_gives_way_to_the_programs_own_profiler(work):
    program = """
        import tcgd

        model = nn.Linear(4, 4)
        for step in range(3):
            model(torch.ones(4))
        with torch.profiler.profile() as own:
            tcgd.command("profile 1 second.json")
            for step in range(3):
                model(torch.ones(4))
        print(sum(event.name == "aten::linear" for event in own.events()))
    """
    work.write(PRELUDE, program)
    result = work.run("profile 9 first.json").expect("error")
    assert result.stdout.split()[-1] == "3" and steps_in(work, "first.json") == {0: [1, 2]}
    assert "the program's own profiler is running" in result.stderr and not (work / "second.json").exists()
