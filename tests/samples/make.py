"""Add the samples that are missing from this folder: `python tests/samples/make.py`, after `./dev test`.

A sample is never made again: it stands for the files that users already have. When a format gets a new version, give
its sample a new name here, and a test in tests/system/test_samples.py. The CUDA samples are from the simulated GPU.
"""

import json
import lzma
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "system"))

import histories  # noqa: E402
import made_traces  # noqa: E402
from harness import CUDA, PRELUDE, ROOT, Workspace  # noqa: E402

#: Stacks hold paths, so all is done in a folder whose name tells nothing of this machine.
FOLDER = Path("/tmp/tcgd-samples")
PYTHON = (FOLDER / "venv/bin/python", "train.py")

#: In step N, fc:out is [[2, 4]] * (N + 1), and gate:out is that divided by the step's argument.
TRAIN = """
import pathlib

pathlib.Path("/proc/self/coredump_filter").write_text("0x2")
if "RANK" in os.environ:
    store, rank = "file:///tmp/tcgd-samples/store", int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)


class Gate(nn.Module):
    def forward(self, x):
        return x / divisor


model = nn.Sequential()
model.fc, model.gate = nn.Linear(2, 2, bias=False), Gate()
model.fc.weight.data = 2 * torch.eye(2)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for step, divisor in enumerate(map(float, sys.argv[1:])):
    model(torch.tensor([[1.0, 2.0]]) * (step + 1)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""

POINTS = """
import tcgd

with tcgd.Recorder("points-1.tcgd", metadata={"note": "café"}) as recorder:
    with recorder.point("before"):
        recorder.observe("ids", torch.tensor([1, -2, 2**40]))
    with recorder.point("after"):
        recorder.observe("half", torch.tensor([[0.5], [float("nan")]], dtype=torch.bfloat16))
"""

#: Each step keeps one more MiB. The graph is replayed three times, the last on a NaN.
GPU = """
model, x, kept = nn.Identity(), torch.ones(4).cuda(), []
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    model(x.clone())
for value in 1.0, 2.0, float(sys.argv[1]):
    kept.append(torch.empty(1 << 18, device="cuda"))
    x.copy_(torch.full((4,), value))
    graph.replay()
    torch.cuda.synchronize()
"""


def board_alone(core):
    """A core file with the board of this one, and without the paths and the environment."""
    data = core.read_bytes()
    start = data.index(b"tcgdbrd\0\1\0\0\0")
    (table,), (count,) = struct.unpack_from("<Q", data, 32), struct.unpack_from("<H", data, 56)
    segments = [struct.unpack_from("<IIQQQQQQ", data, table + 56 * i) for i in range(count)]
    size = next(segment[5] for segment in segments if segment[2] == start and segment[5])
    address, name = 1 << 32, b"/memfd:tcgd (deleted)\0\0\0"
    files = struct.pack("<5Q", 1, 4096, address, address + size, 0) + name
    note = struct.pack("<III", 5, len(files), 0x46494C45) + b"CORE\0\0\0\0" + files
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHIQQQIHHHHHH", 4, 62, 1, 0, 64, 0, 0, 64, 56, 2, 0, 0, 0
    )
    header += struct.pack("<IIQQQQQQ", 4, 4, 176, 0, 0, len(note), 0, 4)
    header += struct.pack("<IIQQQQQQ", 1, 6, 4096, address, 0, size, size, 4096)
    return (header + note).ljust(4096, b"\0") + data[start : start + size]


def make_on_cpu(work):
    work.write(PRELUDE, TRAIN)
    work.run("record digests-1.tcgd", program=PYTHON, args=[1, 2]).expect("clean")
    work.run("record full-1.tcgd gate --full", program=PYTHON, args=[1, 4]).expect("clean")
    both = 'RANK=0 "$0" "$1" 1 & RANK=1 "$0" "$1" 2; wait'
    work.run("record ranks-1.tcgd gate:out", program=["sh", "-c", both, *PYTHON]).expect("clean")
    commands = "tcgd break nonfinite", "run", "tcgd dump stop-1.tcgd", "generate-core-file core", "tcgd verdict --json"
    # gdb would resolve the link to the virtual environment.
    report = work.gdb(*commands, program=["env", *PYTHON], args=[1, 0]).report
    work.write(json.dumps(report, indent=1) + "\n", name="report-1.json")
    (work / "core-1.xz").write_bytes(lzma.compress(board_alone(work / "core")))
    work.write(PRELUDE, POINTS)
    work.execute(*PYTHON).expect("clean")


def make_on_gpu(work):
    work.write(PRELUDE, GPU)
    work.run("record memory-1.tcgd --memory", program=PYTHON, args=[3]).expect("clean")
    work.run("run", "dump graph-1.tcgd", options=["--no-dump"], program=PYTHON, args=["nan"]).expect("stopped")


def make_from_files(work):
    work.tcgd("export", "full-1.tcgd", "legacy-1.tcgd-tensor").expect("clean")
    work.tcgd("export", "memory-1.tcgd", "legacy-1.tcgd-memory").expect("clean")
    work.write(json.dumps(work.query("compare", "digests-1.tcgd", "full-1.tcgd")) + "\n", name="comparison-1.json")
    work.write(json.dumps(work.query("report", "full-1.tcgd")) + "\n", name="survey-1.json")
    work.write(json.dumps(histories.benchmark()) + "\n", name="benchmark-1.json")
    for name in "report", "comparison", "benchmark":
        histories.add(work, name, json.loads((work / f"{name}-1.json").read_text()), history="history-1")
    work.tcgd("history", "render", "--history", "history-1").expect("clean")
    (work / "history-1/index.html").unlink()
    work.write(made_traces.text(made_traces.step(5), indent=None) + "\n", name="trace-1.json")
    work.tcgd("trace", "critical-path", "trace-1.json", "--save", "critical-path-1.json").expect("clean")


def make_seeds():
    """The fuzz targets for boards and bundles start from the samples."""
    corpus = ROOT / "tests/fuzz/corpus"
    for name in "full", "graph", "points", "ranks", "stop":
        packed = subprocess.check_output([ROOT / "tests/fuzz/run", "--pack", HERE / f"{name}-1.tcgd"])
        (corpus / f"bundle/seed-{name}").write_bytes(packed)
    board = lzma.decompress((HERE / "core-1.xz").read_bytes())[4096:]
    runs = re.finditer(rb"[^\0]+(\0{1,64}[^\0]+)*\0{0,8}", board)
    (corpus / "board/seed").write_bytes(b"".join(struct.pack("<IH", run.start(), len(run[0])) + run[0] for run in runs))


def main():
    FOLDER.mkdir(mode=0o700)
    try:
        (FOLDER / "venv").symlink_to(sys.prefix)
        shutil.copytree(Path(shutil.which("tcgd")).parents[1], FOLDER / "tcgd", symlinks=True)
        before = ("env", f"PATH={FOLDER}/tcgd/bin:/usr/bin:/bin", f"PYTHONPATH={FOLDER}/tcgd/lib/tcgd")
        make_on_cpu(Workspace(FOLDER, before))
        make_on_gpu(Workspace(FOLDER, (*CUDA, *before)))
        make_from_files(Workspace(FOLDER, before))
        for made in sorted(FOLDER.glob("*-[0-9]*")):
            if not (HERE / made.name).exists():
                shutil.move(made, HERE)
                print("Added", made.name)
    finally:
        shutil.rmtree(FOLDER)
    make_seeds()


if __name__ == "__main__":
    main()
