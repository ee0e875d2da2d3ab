"""What tcgd writes is kept as an artifact, so it holds no argument of the program's command line."""

import sys

from harness import PRELUDE, ROOT, TRAIN, files_of
from jobs import LOOP, background

SECRET = "hunter2-sesame"


def holders(work):
    return [name for name, content in files_of(work.path).items() if SECRET.encode() in content]


def test_no_file_of_a_run_holds_an_argument(work):
    work.write(TRAIN)
    commands = "record run.tcgd --full", "break head.weight:param", "run", "why", "dump asked.tcgd"
    result = work.run(*commands, options=["--json", "out.json"], args=["nan", 4, "--token", SECRET])
    assert f"--token {SECRET}" in result.expect("stopped").stderr
    work.tcgd("report", "tcgd-stop-1.tcgd", "--html", "stop.html").expect("clean")
    record = "--report", "out.json", "--history", "runs", "--run-id", 1, "--revision", "91311e0", "--profile", "nightly"
    work.tcgd("history", "archive", *record).expect("clean")
    assert work.query("why", "tcgd-stop-1.tcgd")["commands"][0].endswith(" -- PROGRAM")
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


def test_an_attached_job_gives_its_command_only_to_the_screen(work):
    work.write(PRELUDE, LOOP)
    with background(work, "tcgd", "exec", "--", sys.executable, "train.py", 10**9, SECRET) as job:
        job.advance()
        result = job.attach("break head.weight:param", "continue", "why", "dump job.tcgd")
    assert result.answers[0]["commands"][0].endswith(f"train.py {10**9} {SECRET}")
    assert holders(work) == []


def test_an_older_dump_loses_its_command_when_it_is_dumped_again(work):
    sample = ROOT / "tests/samples/stop-1.tcgd"
    assert b'"command"' in (sample / "rank-0/log").read_bytes()
    work.tcgd("dump", sample, "new.tcgd").expect("clean")
    assert b'"command"' not in (work / "new.tcgd/rank-0/log").read_bytes()
