"""tcgd's programs on a pseudo-terminal."""

import os

import pexpect

from harness import TIMEOUT

PROMPT = "(tcgd) "


class Terminal:
    def __init__(self, work, *argv, program="tcgd-repl", **env):
        variables = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "INPUTRC": "/dev/null", "OMP_NUM_THREADS": "1"}
        variables |= {"LC_ALL": "C.UTF-8", "XDG_STATE_HOME": str(work / "state"), **env}
        self.child = pexpect.spawn(
            program,
            list(map(str, argv)),
            TIMEOUT,
            cwd=work.path,
            env=variables,
            encoding="utf-8",
            dimensions=(50, 200),
        )
        self.child.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    def until(self, text=PROMPT):
        self.child.expect_exact(text)
        return self.child.before

    def enter(self, keys):
        """Type a line, and give what appears up to the next prompt."""
        self.child.send(keys + "\r")
        self.until("\n")
        return self.until()

    def leave(self, keys="quit\r"):
        self.child.send(keys)
        self.child.expect(pexpect.EOF)
        self.child.close()
        return self.child.exitstatus
