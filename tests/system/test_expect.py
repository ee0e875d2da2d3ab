"""`check --expect`, with files from the real writers."""

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from harness import PRELUDE, assert_fields

pytestmark = pytest.mark.fork_server

VALUES = np.arange(12, dtype="float32").reshape(3, 4)

#: In each of two steps `a` is called three times and gives VALUES + call; `half` gives VALUES as bfloat16.
PROGRAM = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.half_, self.ids, self.fc = nn.Identity(), nn.Identity(), nn.Identity(), nn.Linear(2, 2)
        self.fc.weight.data, self.fc.bias.data = torch.eye(2), torch.ones(2)

    def forward(self, values):
        for call in range(3):
            self.a((values + call).t().contiguous().t())
        self.half_(values.bfloat16())
        self.ids(torch.tensor([2**60 + 1, -3]))
        self.fc(values[:, :2] + step)


model = Model()
for step in range(2):
    model(torch.arange(12.0).view(3, 4))
"""
CALLS = np.stack([VALUES + call for call in range(3)])
OFF = VALUES.copy()
OFF[1, 2] += 1e-3

#: Each check, and how it first fails.
CHECKS = {
    ":in --expect plain.npy": None,
    ":in --expect fortran.npy": None,
    ":in --expect 'big endian.npy'": None,
    ":in --expect version2.npy": None,
    "half_:out --expect plain.npy": None,
    "half_:out --expect half.safetensors": None,
    "a:out --expect calls.npy --per-call": None,
    "a:out --expect fortran-calls.npy --per-call": None,
    "a:out --expect several.safetensors --key calls --per-call": None,
    "a:out --expect full.tcgd": None,
    "a:in --expect full.tcgd --key a:out": None,
    ":in --expect stop.tcgd --key a:out": None,
    "fc.*:param --expect state.safetensors": None,
    "ids:out --expect ids.npy": None,
    ":in --expect off.npy --atol 1e-2": None,
    ":in --expect off.npy --rtol 1e-3": None,
    ":in --expect off.npy": {"first_index": 6, "bad_count": 1, "step": 0, "value": 6},
    "a:out --expect plain.npy": {"call": 1, "first_index": 0, "bad_count": 12},
    "a:out --expect two-calls.npy --per-call": {"call": 2, "first_index": None},
    "fc:out --expect full.tcgd": {"step": 1},
    "fc:out --expect full.tcgd --step 1": {"step": 0},
    "ids:out --expect other-ids.npy --rtol 1": {"first_index": 0, "value": 2**60 + 1},
    "a:in --expect double.npy": {"call": 0, "first_index": None},
    "half_:in --expect calls.npy": {"first_index": None},
}


@pytest.fixture(scope="module")
def files(module_work):
    work = module_work
    work.write(PRELUDE, PROGRAM)
    arrays = {"plain": VALUES, "fortran": np.asfortranarray(VALUES), "big endian": VALUES.astype(">f4"), "off": OFF}
    arrays |= {"calls": CALLS, "fortran-calls": np.asfortranarray(CALLS), "two-calls": CALLS[:2]}
    arrays |= {"ids": np.array([2**60 + 1, -3]), "other-ids": np.array([2**60, -3]), "double": VALUES.astype("float64")}
    for name, array in arrays.items():
        np.save(work / f"{name}.npy", array)
    with open(work / "version2.npy", "wb") as file:
        np.lib.format.write_array(file, VALUES, (2, 0))
    safetensors.numpy.save_file({"calls": CALLS, "other": VALUES}, work / "several.safetensors", {"note": "text"})
    safetensors.torch.save_file({"x": torch.tensor(VALUES).bfloat16()}, work / "half.safetensors")
    safetensors.torch.save_file({"fc.weight": torch.eye(2), "fc.bias": torch.ones(2)}, work / "state.safetensors")
    commands = "record full.tcgd --full", "break a:out", "run", "dump stop.tcgd", "delete", "continue"
    work.run(*commands).expect("stopped")
    return work


@pytest.fixture(scope="module")
def checked(files):
    (files / "scratch").mkdir()
    commands = [f"check {check}" for check in CHECKS]
    return files.run(*commands, "run", "info rules --json", env={"TMPDIR": files / "scratch"})


@pytest.mark.parametrize("check", CHECKS)
def test_a_check(checked, check):
    number = list(CHECKS).index(check) + 1
    rule = checked.answers[0]["rules"][number - 1]
    assert rule["judged"] > 0 and (rule["hits"] > 0) == bool(CHECKS[check]), checked.stderr
    if CHECKS[check]:
        assert_fields(next(stop for stop in checked.stops if stop["rule"] == number), **CHECKS[check])


def test_failures_are_explained(files, checked):
    assert "first at [1, 2]: 6, expected 6.001" in checked.stderr
    assert "float32[3, 4], expected float64[3, 4]" in checked.stderr
    assert "the file has no value for this probe and call" in checked.stderr
    assert not list((files / "scratch").iterdir())


def test_diff_shows_the_expected_values(files):
    result = files.run("check :in --expect off.npy", "break check", "run", "diff --json", options=["--no-dump"])
    assert_fields(result.answers[0], bad_count=1, first_index=6)


def bad_files(work):
    plain, several = (work / "plain.npy").read_bytes(), (work / "several.safetensors").read_bytes()
    np.save(work / "objects.npy", np.array([{}]), allow_pickle=True)
    np.save(work / "records.npy", np.zeros(2, "i4,f4"))
    for name, content in {
        "cut.npy": plain[:-1],
        "headless.npy": plain[:20],
        "huge.npy": plain.replace(b"(3, 4), }       ", b"(9999999999, 9)}"),
        "cut.safetensors": several[:-1],
        "lying.safetensors": several.replace(b"[3,4]", b"[9,4]"),
        "empty.npy": b"",
        "text.npy": b"1 2 3 4 5 6 7 8 9\n",
    }.items():
        (work / name).write_bytes(content)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--expect missing.npy", "No such file"),
        ("--expect cut.npy", "cut short"),
        ("--expect headless.npy", "cut short"),
        ("--expect huge.npy", "cut short"),
        ("--expect objects.npy", "not a plain number"),
        ("--expect records.npy", "a record"),
        ("--expect cut.safetensors", "cut short"),
        ("--expect lying.safetensors", "do not agree"),
        ("--expect empty.npy", "is empty"),
        ("--expect text.npy", "not an npy"),
        ("--expect several.safetensors --key cals", "did you mean calls"),
        ("--expect full.tcgd --step 9", "no values of a:out in that step"),
        ("--expect plain.npy --step 1", "for a recording"),
        ("--expect plain.npy l2 > 0", "usage"),
        ("--rtol 1 l2 > 0", "goes with --expect"),
    ],
)
def test_bad_input_is_found_before_the_run(files, arguments, message):
    bad_files(files)
    result = files.run(f"check a:out {arguments}", program=["touch", "started"]).expect("error")
    assert message in result.stderr and not (files / "started").exists()
