"""What tcgd writes is kept as an artifact, so it holds nothing of the program's command line or environment."""

import sys

import pytest

from harness import PRELUDE, ROOT, TRAIN, files_of
from jobs import LOOP, background

SECRET = "hunter2-sesame"


def holders(work):
    return [name for name, content in files_of(work.path).items() if SECRET.encode() in content]


def test_no_file_of_a_run_holds_an_argument(work):
    work.write(TRAIN)
    work.run("record good.tcgd").expect("clean")
    commands = "record run.tcgd --full", "reference good.tcgd", "break divergence", "run", "why", "dump asked.tcgd"
    result = work.run(*commands, options=["--json", "out.json"], args=["drift", 4, "--token", SECRET])
    assert f"--token {SECRET}" in result.expect("stopped").stderr
    work.tcgd("report", "tcgd-stop-1.tcgd", "--html", "stop.html").expect("clean")
    record = "--report", "out.json", "--history", "runs", "--run-id", 1, "--revision", "91311e0", "--profile", "nightly"
    work.tcgd("history", "archive", *record).expect("clean")
    assert work.query("why", "tcgd-stop-1.tcgd")["commands"][-1].endswith(" -- PROGRAM")
    assert holders(work) == []


def test_code_on_the_command_line_is_an_argument_too(work):
    """The program makes its source known as Python 3.13 does."""
    known = "linecache.cache['<string>'] = 0, None, sys.orig_argv[2:], '<string>'"
    code = f"import linecache, sys, torch; {known}; '{SECRET}'; torch.nn.Tanh()(torch.tensor([torch.nan]))"
    result = work.run(program=[sys.executable, "-c", code]).expect("stopped")
    assert holders(work) == [] and SECRET not in str(result.report)


def test_nor_does_the_message_of_an_exception(work):
    work.write(PRELUDE, "nn.Tanh()(torch.ones(1))\nraise ValueError(f'{sys.argv[1][8:]} was refused')")
    result = work.run(options=["--json", "out.json"], args=[f"--token={SECRET}"]).expect("program-failed")
    assert f"ValueError: {SECRET} was refused" in result.stderr
    assert b"<argument> was refused" in (work / "out.json").read_bytes() and holders(work) == []


@pytest.mark.parametrize(
    ("name", "value", "quoted"),
    [("ANY", SECRET, "os.environ.pop('ANY')"), ("DATABASE", f"db://me:{SECRET}@host", "os.environ['DATABASE'][8:-5]")],
)
def test_nor_one_of_the_environment(work, name, value, quoted):
    work.write(PRELUDE, f"nn.Tanh()(torch.ones(1))\nraise ValueError({quoted} + ' was refused')")
    work.run(options=["--json", "out.json"], env={name: value}).expect("program-failed")
    assert f"<${name}> was refused".encode() in (work / "out.json").read_bytes() and holders(work) == []


def test_nor_the_reason_why_a_call_cannot_be_run_again(work):
    write = "model.register_forward_hook(lambda *_: open(os.environ['LOG'], 'w').close())"
    work.write(PRELUDE, "model = nn.Tanh()", write, "model(torch.zeros(1)), model(torch.zeros(1) / 0)")
    result = work.run("break divergence --against rerun", options=["--json", "out.json"], env={"LOG": SECRET})
    assert "it writes to the file <$LOG>" in result.stderr and holders(work) == []


def test_an_attached_job_gives_its_command_only_to_the_screen(work):
    work.write(PRELUDE, LOOP.replace("return x * 1", "return open('log', 'w').close() or x / 0"))
    with background(work, "tcgd", "exec", "--", sys.executable, "train.py", 10**9, SECRET) as job:
        job.advance()
        result = job.attach("break nonfinite nap:out", "continue", "why", "dump job.tcgd")
    assert result.answers[0]["commands"][0].endswith(f"train.py {10**9} {SECRET}")
    assert holders(work) == []


def test_an_older_dump_loses_its_command_when_it_is_dumped_again(work):
    sample = ROOT / "tests/samples/stop-1.tcgd"
    assert b'"command"' in (sample / "rank-0/log").read_bytes()
    work.tcgd("dump", sample, "new.tcgd").expect("clean")
    assert b'"command"' not in (work / "new.tcgd/rank-0/log").read_bytes()
