"""Names, labels and stacks from other people's programs and files stay text in every output."""

import csv
import html.parser
import itertools
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from allocators import MIB, Allocator, edit_manifest

from harness import PRELUDE, as_options
from tensor_bundles import Seen, write_legacy

X = np.arange(1, 7, dtype=np.float32)
#: A formula, markup that leaves any element or attribute, and what steers a terminal, a printf or a table.
NAME = '=HOSTILE,"\' onx=\'1" onx="1></title></text></pre><hostile>&lt;%n%s\x1b[2J\x07\x9b\u202e\r\nHOSTILE=1'
STEERING = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def files(module_work):
    metadata = {"name": NAME, "group_id": NAME, "world_size": 2, "run_metadata": {NAME: NAME}}
    for side, values in ("was", X), ("now", np.where(X == 3, np.nan, X + 1)):
        for rank in 0, 1:
            points = {NAME: [Seen(NAME, values), Seen(f"{NAME}.{side}:out", X)], NAME * 2: [Seen(NAME, values)]}
            write_legacy(module_work / f"{side}/{rank}", points, rank=rank, **metadata | {"run_metadata": {NAME: rank}})
        np.savez(module_work / f"{side}.npz", **{NAME: values})

    allocator = Allocator()
    keys = "filename", "name", "fx_node_op", "fx_node_name", "fx_original_trace"
    stack = [dict.fromkeys(keys, f"{NAME}.py") | {"line": 1}]
    allocator.metadata = NAME
    paths = [module_work / f"{NAME.replace('/', '')}{i}" for i in range(3)]
    for path in paths:
        allocator.free(allocator.alloc(MIB, stack), stack)
        block = allocator.alloc(512, stack)
        allocator.alloc(512, stack, pool=(1, 0))
        allocator.note(NAME, block.segment, block.address, 1, stack)
        allocator.fail(3 * MIB, 0, stack)
        snapshot = allocator.snapshot()
        snapshot["segments"][0]["segment_type"] = NAME
        graph = {"number": 1, "device": 0, "pool_id": [1, 0], "state": NAME, "stack": stack}
        tensor = {"device": 0, "storage": block.address, "name": NAME, "dtype": NAME, "shape": [4]}
        path.write_text(json.dumps(snapshot | {"tcgd": {"graphs": [graph], "tensors": [tensor]}}))

    def rename(manifest):
        manifest.update(metadata, rank=rank, run_id=f"{NAME} {job} {rank}")
        manifest["points"][0].update(label="first", warnings=[NAME], metadata={NAME: NAME})
        manifest["points"][1].update(label="second")

    for job, rank in itertools.product(["job", "other"], [0, 1]):
        (module_work / job).mkdir(exist_ok=True)
        module_work.tcgd("export", *paths, f"{job}/{rank}.tcgd-memory").expect("clean")
        edit_manifest(module_work / f"{job}/{rank}.tcgd-memory", rename)
    return module_work


class Page(html.parser.HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag != "hostile" and "onx" not in dict(attributes)


def check_terminal(text):
    assert not STEERING.search(text) and not re.search("^HOSTILE", text, re.MULTILINE)


def show(work, *argv):
    """It reads bytes, since reading text would turn a carriage return into a new line."""
    with work.start(*argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        shown = process.stdout.read().decode()
    check_terminal(shown)
    return process.returncode, shown


def check_table(path):
    with path.open(newline="") as file:
        rows = list(csv.reader(file))
    assert len(set(map(len, rows))) == 1
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "@", "+", "HOSTILE"))]


RUN = "job/0.tcgd-memory"
ALL = "--stacks --events --lifetimes --output OUT"
PHASES = "--baseline-start first --baseline-end second --candidate-start first --candidate-end second"
LINES = [
    "tcgd compare was now --html OUT/a.html --csv OUT/a.csv",
    "tcgd compare was.npz now.npz --html OUT/a.html --csv OUT/a.csv",
    "tcgd compare was now --points absent",
    "tcgd report now --html OUT/a.html --csv OUT/a.csv",
    "tcgd report now.npz --html OUT/a.html --csv OUT/a.csv",
    "tcgd-tensor summary was/0",
    "tcgd-tensor compare-runs was/0 now/0 --output OUT",
    "tcgd-tensor group-summary was --output OUT",
    "tcgd-tensor compare-run-groups was now --output OUT",
    f"tcgd pools {RUN}",
    f"tcgd pools {RUN} --at absent",
    f"tcgd blocks {RUN}",
    f"tcgd whatis {RUN} 0x700000000400",
    f"tcgd leaks {RUN}",
    f"tcgd memory summary {RUN} --output OUT",
    f"tcgd memory timeline {RUN} {ALL}",
    f"tcgd memory lifetimes {RUN} --output OUT",
    f"tcgd memory compare {RUN} {ALL}",
    f"tcgd memory phases {RUN} job/1.tcgd-memory {ALL}",
    "tcgd memory group job --output OUT",
    f"tcgd memory group job other {ALL}",
    f"tcgd-memory summary {RUN}",
    f"tcgd-memory timeline {RUN} {ALL}",
    f"tcgd-memory compare-run-group-phases job other {PHASES} {ALL}",
]


@pytest.mark.parametrize("line", LINES)
def test_every_output(files, tmp_path, line):
    program, *words = (word.replace("OUT", str(tmp_path)) for word in line.split())
    status, shown = show(files, program, *words)
    assert (status == 2) == ("absent" in line) and "HOSTILE" in shown, shown
    pages = list(tmp_path.glob("*.html"))
    assert bool(pages) == ("OUT" in line)
    for path in pages:
        Page().feed(text := path.read_bytes().decode())
        check_terminal(text)
        assert "HOSTILE" in text
    for path in tmp_path.glob("*.csv"):
        check_table(path)
    for path in tmp_path.glob("*.txt"):
        check_terminal(path.read_bytes().decode())
    for path in tmp_path.glob("*.json"):
        assert "HOSTILE" in str(json.loads(path.read_text()))


def test_tensorboard(files, tmp_path):
    files.tcgd("export", "was", tmp_path, "--tensorboard").expect("clean")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rank-0", "rank-1"]
    (path,) = (tmp_path / "rank-0").iterdir()
    tags = re.findall(b"=HOSTILE.*?/(?:nonfinite|min|max|absmax|mean|std|l2|values)", path.read_bytes(), re.DOTALL)
    assert len(tags) == 3 * 8
    check_terminal(b" ".join(tags).decode())


#: The name is that of modules, a class, a function, an output, a file and an argument, and is in a line of source.
PROGRAM = f"""
NAME = {NAME!r}


def forward(self, x):
    return {{NAME: (x - step).log()}}  # {NAME.splitlines()[0]}


forward.__code__ = forward.__code__.replace(co_name=NAME, co_qualname=NAME)
model = nn.Sequential()
model.add_module(NAME * 2, nn.Sigmoid())
model.add_module(NAME, type(NAME, (nn.Module,), {{"forward": forward}})())
model[1].add_module(NAME, nn.Identity())
for step in range(2):
    model(torch.ones(2, 3))  # {NAME.splitlines()[0]}
"""
QUERIES = ["print", "stats *", "hist", "heatmap", "trend *", "where", "info stop", "info probes", "info counters"]
QUERIES += ["info coverage", "verdict"]


def test_a_run_and_its_bundles(work):
    script = work.write(PRELUDE, PROGRAM, name=NAME.replace("/", "") + ".py")
    commands = "record run.tcgd --full", "log *", "break nonfinite", "run", *QUERIES, "why", "info ranks", "ps"
    commands += "save x.safetensors", "dump bug.tcgd", "continue"
    status, shown = show(work, "tcgd", "run", "--no-dump", *as_options(commands), "--", sys.executable, script, NAME)
    assert status == 1 and "aten.log" in shown, shown
    lines = [[query.split()[0], *query.split()[1:], "bug.tcgd"] for query in QUERIES if query.startswith("info")]
    lines += [["where", "bug.tcgd"], ["report", "x.safetensors"], ["report", "run.tcgd", "--csv", "a.csv"]]
    for line in lines:
        status, shown = show(work, "tcgd", *line)
        assert status != 2 and "HOSTILE" in shown, shown
    check_table(work / "a.csv")
