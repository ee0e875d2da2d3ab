"""After the program: core files, dumps, and what the REPL keeps of a crash."""

import shutil
import signal
import sys

import pytest

from harness import GDB_OPTIONS, TRAIN, as_options, assert_fields

QUERIES = "stats", "stats head*", "print", "print gate:in[1]", "where", "trend", "hist", "heatmap", "info counters"


def dump_only(kinds):
    """With ELF headers among the kinds of memory, gdb writes out the whole of PyTorch's libraries."""
    return f"import pathlib; pathlib.Path('/proc/self/coredump_filter').write_text('{kinds:#x}')"


@pytest.fixture(scope="module")
def live(module_work):
    """The answers at a live stop, of which there are then a core file and a dump."""
    module_work.write(dump_only(0x23), TRAIN)
    asked = [f"tcgd {query} --json" for query in QUERIES]
    commands = "tcgd break nonfinite", "run", *asked, "tcgd dump stop.tcgd", "generate-core-file core", "tcgd quit"
    yield module_work.gdb(*commands, args=["nan"]).expect("stopped").answers
    (module_work / "core").unlink()


@pytest.mark.parametrize("file", ["core", "stop.tcgd"])
def test_a_file_gives_the_answers_of_the_live_stop(module_work, live, file):
    result = module_work.repl("open", file, commands=QUERIES)
    assert len(live) == len(QUERIES) and result.answers[:-1] == live
    assert_fields(result.stop, probe="gate:out", step=2, first_index=8)
    assert "Stop 1, nonfinite: gate:out" in result.stderr and "since gone on" not in result.stderr
    assert module_work.query("print", file) == live[2]
    assert module_work.query("info", "rules", file)["rules"][0]["rule"] == "break nonfinite"
    assert "a file cannot run" in module_work.repl("open", file, commands=["continue"]).expect("error").stderr


def test_gdb_takes_up_its_core(module_work, live):
    plugin = module_work.tcgd("gdb", "--script").stdout.strip()
    commands = as_options(f"tcgd {query} --json" for query in QUERIES)
    assert (
        module_work.execute("gdb", "-nx", *GDB_OPTIONS, "-x", plugin, *commands, sys.executable, "core").answers == live
    )


def test_a_core_becomes_a_dump(module_work, live):
    module_work.tcgd("dump", "core", "small.tcgd").expect("clean")
    assert module_work.repl("open", "small.tcgd", commands=QUERIES).answers[:-1] == live


@pytest.mark.parametrize("size", [0, 3, 40, 64, 100, 5000, 1 << 20, 0.5])
def test_a_truncated_core(module_work, work, live, size):
    whole = module_work / "core"
    with open(whole, "rb") as source, open(work / "core", "wb") as copy:
        copy.write(source.read(size if isinstance(size, int) else int(size * whole.stat().st_size)))
    message = work.tcgd("stats", "core").expect("error").stderr
    (work / "core").unlink()
    assert ("nor a 64-bit core file" if size in (0, 3) else "is truncated") in message and len(
        message.splitlines()
    ) == 1


def test_an_unrelated_core_or_file(work):
    work.execute("gdb", "-nx", *GDB_OPTIONS, "-ex", "starti", "-ex", "generate-core-file core", shutil.which("sleep"))
    assert "a process that tcgd was not probing" in work.repl("open", "core").expect("error").stderr
    assert "nor a 64-bit core file" in work.repl("open", shutil.which("sleep")).expect("error").stderr


def test_a_core_without_shared_memory(work):
    work.write(dump_only(0x21), TRAIN)
    work.gdb("tcgd break step 0", "run", "generate-core-file core")
    message = work.tcgd("where", "core").expect("error").stderr
    (work / "core").unlink()
    assert "coredump_filter" in message


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_a_dead_program_still_shows_its_probes(work, number):
    die = f"if step == 3:\n            os.kill(os.getpid(), {number.value})\n        values ="
    work.write("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))", TRAIN.replace("values =", die))
    commands = "run", "where", "info counters gate:out", "trend gate:out", "stats gate:in"
    result = work.repl("run", "--", sys.executable, "train.py", commands=commands).expect("program-failed")
    where, counters, trend, stats = result.answers[:4]
    assert_fields(where["last_probe"], probe="gate:in", step=3)
    assert counters["counters"][0]["observations"] == 3
    assert [point["value"] for point in trend["trends"][0]["points"]] == [17, 34, 51]
    assert stats["stats"][0]["step"] == 3
    assert result.report["program"]["signal"] == number
    assert "The last probe reached was gate:in (step 3" in result.stderr
