"""When tcgd ends a program, it is as if by sys.exit at the stop."""

import sys
import textwrap

import pytest

from harness import PRELUDE, columns
from terminal import Terminal

pytestmark = pytest.mark.stock_python

ENDED = "tcgd ended the program, as if by sys.exit"

#: Inside `with saving(NAME)`, a process leaves four files, and each needs another part of an orderly exit.
SAVING = (
    PRELUDE
    + """
import atexit, contextlib, pathlib, threading, time

model, good, bad = nn.Linear(4, 4), torch.ones(4), torch.full((4,), torch.nan)


def write_slowly(name, leaving):
    with open(name, "w", buffering=1) as file:
        leaving.wait()
        time.sleep(0.5)
        file.write("whole")


@contextlib.contextmanager
def saving(name):
    global log
    log, leaving = open(f"{name}.log", "w"), threading.Event()
    log.write("whole")
    atexit.register(pathlib.Path(f"{name}.atexit").write_text, "whole")
    threading.Thread(target=write_slowly, args=(f"{name}.thread", leaving), daemon=False).start()
    try:
        yield
        print("went on")
    finally:
        leaving.set()
        model(bad)
        time.sleep(0.5)
        pathlib.Path(f"{name}.finally").write_text("whole")
"""
)


def assert_saved(work, *names, kinds=("log", "atexit", "thread", "finally")):
    __tracebackhide__ = True
    paths = [work / f"{name}.{kind}" for name in names for kind in kinds]
    assert [path.name for path in paths if not path.exists() or path.read_text() != "whole"] == []


def assert_ended(result):
    __tracebackhide__ = True
    assert ENDED in result.stderr and "--keep-going" in result.stderr, result
    assert "went on" not in result.stdout, result
    assert not [word for word in ("Traceback", "Exception ignored", "debugger has gone") if word in result.stderr], (
        result
    )


@pytest.mark.parametrize(
    ("fault", "phase"),
    [
        ("model(bad)", "forward"),
        ("(model(good) * 0).sqrt().sum().backward()", "backward"),
        ("model(good).sum().backward(); torch.optim.SGD(model.parameters(), torch.inf).step()", "optimizer"),
        ("torch.compile(model, backend='aot_eager')(bad)", "forward"),
        ("try:\n    1 / 0\nexcept ZeroDivisionError:\n    model(bad)", "forward"),
    ],
    ids=["forward", "backward", "update", "compiled", "except"],
)
def test_cleanup_runs_and_is_not_probed(work, fault, phase):
    work.write(SAVING, "with saving('main'):\n" + textwrap.indent(fault, "    "))
    result = work.run()
    assert_ended(result)
    assert_saved(work, "main")
    assert columns(result.expect("stopped").stops, "phase") == [(phase,)]
    assert result.report["coverage"] == work.query("verdict", "tcgd-stop-1.tcgd")["coverage"]
    assert result.report["program"] == {"exit_status": None, "signal": None}


@pytest.mark.parametrize(
    ("daemon", "wait"),
    [(False, "worker.join()"), (True, "time.sleep(1000)"), (False, "threading.Event().wait()")],
)
def test_a_stop_in_a_worker_thread_unwinds_the_main_one_too(work, daemon, wait):
    work.write(
        SAVING,
        f"""
        def serve():
            try:
                model(bad)
                print("went on")
            finally:
                time.sleep(2)
                pathlib.Path("worker.finally").write_text("whole")

        with saving("main"):
            worker = threading.Thread(target=serve, daemon={daemon})
            worker.start()
            {wait}
        """,
    )
    assert_ended(work.run().expect("stopped"))
    assert_saved(work, "main")
    assert_saved(work, "worker", kinds=["finally"])


def test_a_stop_in_an_executor(work):
    work.write(
        SAVING,
        """
        from concurrent.futures import ThreadPoolExecutor

        with saving("main"), ThreadPoolExecutor() as pool:
            pool.submit(model, bad).result()
        """,
    )
    assert_ended(work.run().expect("stopped"))
    assert_saved(work, "main")


@pytest.mark.parametrize("start", ["atexit.register(model, bad)", "threading.Timer(1, model, [bad]).start()"])
def test_a_program_that_is_already_exiting_is_left_to_finish(work, start):
    work.write(
        SAVING,
        "atexit.register(pathlib.Path('main.atexit').write_text, 'whole')",
        "threading.Timer(3, pathlib.Path('main.thread').write_text, ['whole']).start()",
        start,
    )
    assert_ended(work.run().expect("stopped"))
    assert_saved(work, "main", kinds=["atexit", "thread"])


@pytest.mark.parametrize("wait", ["time.sleep(1000)", "while True: identity(on_device); torch.cuda.synchronize()"])
def test_a_late_stop(cuda, wait):
    cuda.write(
        SAVING,
        f"""
        identity, on_device = nn.Identity(), good.cuda()
        with saving("main"):
            identity(bad.cuda())
            torch.cuda.synchronize()
            {wait}
        """,
    )
    result = cuda.run()
    assert result.stop["late"]
    assert_ended(result)
    assert_saved(cuda, "main")


def test_a_stop_on_autograds_thread_for_a_device(cuda):
    cuda.write(
        SAVING,
        """
        class Spoil(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())
            backward = staticmethod(lambda *_: bad.cuda())

        class Layer(nn.Module):
            forward = Spoil.apply

        with saving("main"):
            Layer()(good.cuda().requires_grad_().clone()).backward(good.cuda())
        """,
    )
    result = cuda.run("set sync on")
    assert result.stop["phase"] == "backward"
    assert_ended(result)
    assert_saved(cuda, "main")


def test_every_rank_exits_also_from_a_collective_and_with_its_loader(work):
    work.write(
        SAVING,
        """
        torch.distributed.init_process_group("gloo")
        rank = torch.distributed.get_rank()
        with saving(rank):
            for step, batch in enumerate(torch.utils.data.DataLoader([good] * 100, num_workers=1)):
                model(bad if (rank, step) == (1, 2) else batch)
                torch.distributed.all_reduce(torch.ones(1), async_op=True).wait()
        """,
    )
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2
    result = work.run(program=[sys.executable, *launcher, "train.py"])
    assert columns(result.expect("stopped").stops, "rank", "step") == [(1, 2)]
    assert ENDED in result.stderr and "went on" not in result.stdout and "ChildFailedError" not in result.stderr
    assert_saved(work, 0, 1)


@pytest.mark.parametrize("daemon", [False, True])
def test_a_parent_and_its_workers_all_exit(work, daemon):
    work.write(
        SAVING,
        f"""
        def serve(number, ready):
            with saving(number):
                model(good)
                ready.wait()
                model(bad) if number else time.sleep(1000)

        if __name__ == "__main__":
            ready = torch.multiprocessing.get_context("spawn").Barrier(2)
            with saving("main"):
                torch.multiprocessing.spawn(serve, (ready,), 2, daemon={daemon})
        """,
    )
    assert_ended(work.run().expect("stopped"))
    assert_saved(work, "main", 0, 1)


def test_a_script_does_not_go_on_and_a_pipe_is_read_to_its_end(work):
    work.write(SAVING, "atexit.register(print, 'whole', end='')\nwith saving('main'): model(bad)")
    script = 'trap "printf whole >shell.trap; exit" TERM; "$0" train.py | sort | head -c5 >pipe.log; echo went on'
    assert_ended(work.run(program=["sh", "-c", script, sys.executable]).expect("stopped"))
    assert_saved(work, "main")
    assert (work / "shell.trap").read_text() == (work / "pipe.log").read_text() == "whole"


def test_a_sweep_neither_kills_its_trial_nor_starts_the_next(work):
    work.write(SAVING, "with saving('trial'): model(bad)")
    sweep = """
        import pathlib, subprocess, sys

        try:
            subprocess.run([sys.executable, "train.py"])
            print("went on")
        finally:
            pathlib.Path("sweep.finally").write_text("whole")
    """
    assert_ended(work.run(program=[sys.executable, work.write(sweep, name="sweep.py")]).expect("stopped"))
    assert_saved(work, "trial")
    assert_saved(work, "sweep", kinds=["finally"])


def test_a_program_that_will_not_exit_is_killed(work):
    work.write(SAVING, "while True:\n    with contextlib.suppress(BaseException):\n        model(bad), time.sleep(0.1)")
    result = work.run().expect("stopped")
    assert len(result.stops) == 1 and "killed 1 of its processes" in result.stderr


def test_a_run_that_is_cut_short_is_not_clean(work):
    work.write(SAVING, "with saving('main'): model(good), model(good), model(bad)")
    result = work.run("next").expect("inconclusive")
    assert "ended the program early" in result.report["doubts"][0]
    assert_saved(work, "main")


def test_gdbs_quit(work, debugger):
    work.write(SAVING, "with saving('main'): model(bad)")
    result = work.gdb("tcgd break nonfinite", "run", "tcgd quit", debugger=debugger).expect("stopped")
    assert ENDED in result.output and "went on" not in result.output
    assert_saved(work, "main")


@pytest.mark.parametrize("keys", ["quit\r", "\x04"])
def test_quit_asks_first(work, keys):
    work.write(SAVING, "with saving('main'): model(bad)")
    with Terminal(work, "run", "--", sys.executable, "train.py") as terminal:
        terminal.until()
        terminal.child.send(keys)
        terminal.until("(y or n) ")
        terminal.enter("n")
        assert "since gone on" not in terminal.enter("where") and not (work / "main.finally").exists()
        terminal.child.send(keys)
        terminal.until("(y or n) ")
        assert terminal.leave("y\r") == 1
        assert ENDED in terminal.child.before
    assert_saved(work, "main")


def test_a_c_program_runs_its_exit_handlers(work):
    source = """
        #include <math.h>
        #include <stdio.h>
        #include <tcgd.h>

        int main(void)
        {
            float value = NAN;
            fputs("whole", fopen("main.log", "w"));
            tcgd_probe("value", &(struct tcgd_tensor){ &value, "float32" }, 0);
            return puts("went on") < 0;
        }
    """
    work.write(source, name="main.c")
    script = 'export PKG_CONFIG_PATH="$(dirname "$(command -v tcgd)")/../lib/pkgconfig"'
    assert work.execute("sh", "-c", script + "; cc main.c $(pkg-config --cflags --libs tcgd)").status == 0
    assert_ended(work.run(program=["./a.out"]).expect("stopped"))
    assert_saved(work, "main", kinds=["log"])
