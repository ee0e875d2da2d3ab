"""Getting into the program's processes with no edit, and staying out of those that need no probes."""

import sys

import pytest

from harness import PRELUDE, assert_fields, columns
from scenarios import parse_log

pytestmark = pytest.mark.stock_python


def test_a_process_that_never_imports_torch_is_untouched(work):
    work.write("""
        import os, sys, threading

        print(sorted(n for n in sys.modules if n not in ("sitecustomize", "tcgd") and "tcgd._startup" not in n))
        print(sys.path, sys.flags, threading.active_count())
        print(os.listdir("/proc/self/fd"), "libtcgd" in open("/proc/self/maps").read())
    """)
    assert work.run().expect("inconclusive").stdout == work.python().stdout


def test_the_users_sitecustomize_and_pythonpath_still_work(work):
    work.write("print('customized')\nANSWER = 42", name="site/sitecustomize.py")
    work.write("import sitecustomize", "print(sitecustomize.ANSWER)", PRELUDE, "nn.Tanh()(torch.ones(1))")
    assert work.run(env={"PYTHONPATH": work / "site"}).expect("clean").stdout == "customized\n42\n"


def test_a_sitecustomize_that_imports_torch_and_then_fails(work):
    work.write("import torch\nimport no_such_module", name="site/sitecustomize.py")
    work.write(PRELUDE, "nn.Tanh()(torch.ones(1))")
    assert "no_such_module" in work.run(env={"PYTHONPATH": work / "site"}).expect("clean").stderr


def test_looking_for_torch_before_importing_it_on_another_thread(work):
    work.write("""
        import importlib.util, threading

        def main():
            from torch import nn, ones

            nn.Tanh()(ones(1))

        assert importlib.util.find_spec("torch")
        thread = threading.Thread(target=main)
        thread.start()
        thread.join()
    """)
    assert work.run().expect("clean").report["coverage"]["observations"] == 2


def test_a_missing_torch_is_the_programs_own_import_error(work):
    work.write("""
        import sys

        sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
        try:
            import torch
        except ImportError as error:
            print(error)
    """)
    assert work.run().expect("inconclusive").stdout == "No module named 'torch'\n"


def test_a_module_run_by_a_shell_script_in_another_folder(work):
    work.write(PRELUDE, "nn.Tanh()(torch.tensor([0, float('nan')]))", name="project/main.py")
    result = work.run(
        "record here.tcgd", "break nonfinite", program=["sh", "-c", 'cd project && "$0" -m main', sys.executable]
    )
    assert_fields(result.stop, probe="Tanh:in", first_index=1)
    assert sorted(path.name for path in work.path.rglob("*.tcgd")) == ["here.tcgd", "tcgd-stop-1.tcgd"]


def test_a_launcher_that_replaces_pythonpath_does_not_pass_for_clean(work):
    work.write(PRELUDE, "nn.Tanh()(torch.tensor([float('nan')]))")
    result = work.run(program=["env", "PYTHONPATH=.", sys.executable, "train.py"])
    assert result.report["verdict"] in ("stopped", "inconclusive")
    assert result.stops or "PYTHONPATH" in result.stderr


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader_workers_are_left_alone(work, method):
    work.write(
        PRELUDE,
        """
        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return nn.Tanh()(torch.full((4,), float("nan"))).nan_to_num()

        if __name__ == "__main__":
            model = nn.Linear(4, 4)
            model(torch.ones(4))
            for batch in torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context=sys.argv[1]):
                model(batch)
        """,
    )
    result = work.run("break nonfinite", "record run.tcgd", args=[method]).expect("clean")
    assert_fields(result.report["coverage"], steps=5, probes=2, observations=10)
    assert [path.name for path in work.path.glob("run.tcgd/rank-*")] == ["rank-0"]


FORKS = """
    import multiprocessing

    def work(number):
        for step in range(3):
            model(torch.full((4,), number + step + float(sys.argv[1] if (number, step) == (1, 2) else 0)))

    model = nn.Linear(4, 4)
    model(torch.ones(4))
    for number in range(2):
        child = multiprocessing.get_context("fork").Process(target=work, args=(number,))
        child.start()
        child.join()
    model(torch.ones(4))
"""


def test_a_forked_child_has_a_board_of_its_own(work):
    work.write(PRELUDE, FORKS)
    result = work.run("break nonfinite", "log :in", args=["nan"], options=["--keep-going"])
    assert_fields(result.stop, probe=":in", culprit="<script>", bad_count=4)
    assert "work" in [frame["function"] for frame in result.stop["stack"]]
    assert result.report["coverage"]["observations"] == 2 * (2 + 3 + 3)
    assert parse_log(result.stderr)[-1].step == 1


def test_forked_children_are_recorded_whole_and_compared_with_their_own_parts(work):
    work.write(PRELUDE, FORKS)
    work.run("record good.tcgd", args=[0]).expect("clean")
    assert work.tcgd("info", "coverage", "good.tcgd").stderr == ""
    result = work.run("reference good.tcgd", args=[0.5], options=["--keep-going"]).expect("stopped")
    assert columns(result.stops, "probe") == [(":in",)]
    assert result.stop["stats"]["max"] == 3.5
    assert result.report["doubts"] == []


def test_a_child_that_is_forked_during_a_dry_run_excuses_nothing(work):
    program = """
        from tcgd import _native

        nn.Tanh()(torch.ones(1))
        _native.dry_run(True)
        if not os.fork():
            nn.Softmax(0)(torch.full((2,), -torch.inf))
            sys.exit()
        os.wait()
    """
    work.write(PRELUDE, program)
    assert work.run().stop["probe"].endswith(":out")


def test_a_fork_while_other_threads_are_in_modules(work):
    work.write(
        PRELUDE,
        """
        import signal, threading

        model, x, done = nn.Identity(), torch.ones(20000), threading.Event()

        def spin():
            while not done.is_set():
                model(x)

        threading.Thread(target=spin).start()
        for _ in range(10):
            if not os.fork():
                signal.alarm(120)
                nn.Identity()(x)
                os._exit(0)
            print(os.wait()[1], end="", flush=True)
        done.set()
        """,
    )
    assert work.run().expect("clean").stdout == "0" * 10


def test_a_program_that_closes_every_descriptor_keeps_its_own_files(work):
    work.write(
        PRELUDE,
        """
        model = nn.Linear(4, 4)
        model(torch.ones(4))
        os.closerange(3, 64)
        files = [open(f"own-{number}", "w+") for number in range(8)]
        for _ in range(3):
            model(torch.ones(4))
        """,
    )
    result = work.run("record run.tcgd")
    assert result.report["program"]["exit_status"] == 0
    assert [path.stat().st_size for path in work.path.glob("own-*")] == [0] * 8


def test_an_exception_from_a_signal_handler_reaches_the_program(work):
    work.write(
        PRELUDE,
        """
        import signal

        def ring(number, frame):
            rung.append(number)
            raise TimeoutError

        signal.signal(signal.SIGALRM, ring)
        model, x, caught = nn.Sequential(nn.Identity()), torch.ones(4), 0
        model(x)
        for _ in range(200):
            rung = []
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                while not rung:
                    model(x)
            except TimeoutError:
                caught += 1
        print(caught)
        """,
    )
    assert work.run().expect("clean").stdout == "200\n"


def test_a_spawned_child_is_probed(work):
    work.write(
        PRELUDE,
        """
        def work(rank):
            nn.Tanh()(torch.tensor([0, float("nan")]))

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
        """,
    )
    assert_fields(work.run().stop, probe="Tanh:in", first_index=1)


def test_thousands_of_short_lived_models(work):
    work.write(PRELUDE, "for _ in range(2000): nn.Linear(1, 1)(torch.ones(1))", "nn.Tanh()(torch.ones(1) / 0)")
    result = work.run()
    assert_fields(result.stop, probe="Tanh:in")
    assert result.report["coverage"]["observations"] == 4001
