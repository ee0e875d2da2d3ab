"""`where` on a job that hangs."""

import re
import sys

import pytest
import ranks

import jobs
from harness import PRELUDE, columns, wait_until

#: Ranks 0 and 1 wait for each other in different collectives, until ranks 2 and 3 join them once "finish" exists.
#: Rank 3 has called no module, and has no RANK, so nothing tells that it is one.
MISMATCH = """
def main(rank):
    first, second = dist.new_group([0, 2]), dist.new_group([1, 3])
    total = net("a")(torch.ones(4)).detach() if rank < 3 else None
    open(f"ready{rank}", "w").close()
    if rank == 0:
        dist.all_reduce(total, group=first)
        with open("sum", "w") as file:
            file.write(str(total.tolist() == (2 * net("a")(torch.ones(4))).tolist()))
    elif rank == 1:
        dist.barrier(second)
    else:
        while not os.path.exists("finish"): time.sleep(0.01)
        dist.all_reduce(total, group=first) if rank == 2 else dist.barrier(second)

job(4, main)
"""


def await_where(job, condition, **options):
    def ask():
        answers = job.attach("where", **options).answers
        return condition(processes := answers[0].get("processes", []) if answers else []) and processes

    return wait_until(ask)


@pytest.mark.parametrize("launcher", ["exec", "run"])
def test_each_rank_is_shown_in_its_collective(work, launcher):
    work.write(ranks.JOB, MISMATCH)
    with jobs.background(work, "tcgd", launcher, "--", sys.executable, "train.py") as job:
        wait_until(lambda: len(list(work.path.glob("ready?"))) == 4)
        wanted = [(0, "all_reduce"), (1, "barrier"), (2, None)]
        processes = await_where(
            job, lambda found: columns(found, "rank", "collective") == wanted, before=jobs.WITHOUT_PTRACE
        )
        lines = [next(frame["code"] for frame in each["stack"] if not frame["library"]) for each in processes[:2]]
        assert lines == ["dist.all_reduce(total, group=first)", "dist.barrier(second)"]
        assert [frame["function"] for frame in processes[0]["stack"]].count("all_reduce") == 1
        text = work.execute("tcgd-repl", "--batch", "-ex", "where", "attach", job.pid).stdout
        assert re.search(r"^Rank 0 \(process \d+\) waits in all_reduce:\n", text, re.MULTILINE), text
        assert "/tcgd/_" not in str(columns(processes, "stack"))
        (work / "finish").touch()
        assert job.process.wait() == 0 and (work / "sum").read_text() == "True"


def test_a_program_that_hangs_with_the_interpreter_lock_before_any_module(work):
    work.write(
        PRELUDE,
        """
        import ctypes, signal, threading

        def étape(fifo):
            os.write(1, b"waiting\\n")
            print(ctypes.PyDLL(None).read(fifo, ctypes.create_string_buffer(1), 1))

        signal.signal(signal.SIGCHLD, lambda *_: print("a child"))
        os.mkfifo("fifo")
        thread = threading.Thread(target=étape, args=[os.open("fifo", os.O_RDWR)])
        thread.start()
        thread.join()
        """,
    )
    with jobs.background(work, "tcgd", "exec", "--", sys.executable, "train.py") as job:
        wait_until(lambda: job.lines)
        (process,) = await_where(
            job, lambda found: any("PyDLL" in str([stack[:1] for stack in each["threads"]]) for each in found)
        )
        assert process["stack"][-1]["code"] in ("thread.start()", "thread.join()") and process["rank"] is None
        assert process["threads"][0][0]["function"] == "étape"
        (work / "fifo").write_text("x")
        assert job.process.wait() == 0 and job.lines == [["waiting"], ["1"]]


def test_a_job_that_is_running_is_unharmed(work):
    with jobs.training(work, "exec") as job:
        answers = job.attach(*["where"] * 100).answers[:100]
        assert sum(bool(answer["processes"][0]["stack"]) for answer in answers) > 0
        job.assert_unharmed()
