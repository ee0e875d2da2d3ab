"""`--costs`: where the CPU time goes. Unlike wall time, it hardly depends on what else the machine is doing."""

import os
from collections import Counter
from pathlib import Path

import pytest


def cpu_seconds(pid):
    """Of a process and all its descendants, whether they still run or have been waited for."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    except OSError:
        return 0
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


class Costs:
    """A shared fixture counts towards the first test that uses it."""

    def __init__(self):
        self.last = 0
        self.cpu, self.wall = Counter(), Counter()

    def pytest_collection_finish(self):
        self.last = cpu_seconds(os.getpid())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        before, self.last = self.last, cpu_seconds(os.getpid())
        report.cpu_seconds = self.last - before
        return report

    def pytest_runtest_logreport(self, report):
        for name in "total", report.fspath, report.nodeid:
            self.cpu[name] += getattr(report, "cpu_seconds", 0)
            self.wall[name] += report.duration

    def pytest_terminal_summary(self, terminalreporter):
        ranking = [name for name, _ in self.cpu.most_common()]
        terminalreporter.section("seconds of CPU and of wall time")
        for name in [name for name in ranking if "::" not in name] + [name for name in ranking if "::" in name][:25]:
            terminalreporter.line(f"{self.cpu[name]:7.1f} {self.wall[name]:7.1f}  {name}")
