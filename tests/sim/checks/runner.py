"""`runner.py MODULE...` runs each `check_` function in a forked process, and prints how they ended as JSON."""

import importlib
import json
import os
import resource
import sys
import tempfile
import traceback

import support


def attempt(check, output):
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    try:
        check()
        assert support.count("refusals") == support.expected_refusals, "a call was refused"
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def run(check):
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        status = support.in_child(lambda: attempt(check, output))
        output.seek(0)
        return {"status": status, "output": output.read()}


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
support.specimens()
checks = {name: value for module in sys.argv[1:] for name, value in vars(importlib.import_module(module)).items()}
print(json.dumps({name: run(check) for name, check in checks.items() if name.startswith("check_")}))
