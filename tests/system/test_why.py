"""`why` and `probe --ops`: the operation and the line behind a bad value."""

import shlex
import sys

import pytest

from harness import PRELUDE, ROOT, TRAIN, assert_fields, columns
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

CASES = ROOT.parent / "shared/cases"


def op_of(answer):
    op = answer["origin"]["op"]
    return op["name"], op["code"]


def run_proposal(work, command, env=None):
    """Run a command that `why` has printed, as a shell would."""
    assert command.startswith("tcgd run ")
    return work.execute("sh", "-c", command.replace(" -- ", " -ex run -ex 'why --json' -- ", 1), env=env)


@pytest.mark.skipif(not CASES.is_dir(), reason="../shared is absent, so `why` is not tried on its fault cases")
@pytest.mark.parametrize(
    ("case", "op", "code"),
    [
        ("forward_nan_late", "aten.div.Tensor", "/ count"),
        ("masked_softmax_functional", "aten._softmax.default", "scores.softmax(-1)"),
        ("backward_nan_inplace", "SqrtBackward0", "return squared.sqrt()"),
    ],
)
def test_the_fault_cases(work, case, op, code):
    file = CASES / f"{case}.py"
    answer = work.run("run", "why --json", program=[*work.interpreter(), file], env={"FAULT": 1}).answers[0]
    line = next(number for number, text in enumerate(file.read_text().splitlines(), 1) if code in text)
    assert_fields(answer, outcome="confirmed", commands=[])
    assert_fields(answer["origin"]["op"], name=op, file=str(file), line=line)


def test_in_gdb_the_program_stays_at_its_stop(work, debugger):
    work.write(TRAIN.replace('float("nan")', "torch.zeros(()).log() * 0"))
    commands = "tcgd break nonfinite", "run", "tcgd why --json", "tcgd why", "tcgd print [1, 2] --json", "tcgd next"
    result = work.gdb(*commands, "tcgd info stop --json", "tcgd quit", debugger=debugger, args=["nan"])
    why, value, following = result.expect("stopped").answers
    assert why["origin"]["op"]["name"] == "aten.log.default" and why["origin"]["then"]["name"] == "aten.mul.Tensor"
    assert "It turned into NaN in aten.mul.Tensor" in result.stdout and "since gone on" not in result.stdout
    assert value["values"] == "nan"
    assert_fields(following, probe="head:in", step=2)


#: Each module misbehaves in its own way. The program prints all that a second run could disturb.
MODULES = """
import random

import numpy as np
from torch.utils.checkpoint import checkpoint

LOG, COUNT = [], 0


def remember(x, kept=[]):
    kept.append(x.detach())
    return len(kept)


class Cache:
    def __init__(self):
        self.layers = [type("Layer", (), {"keys": torch.zeros(0)})()]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.fc = nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 4)
        self.register_buffer("scale", torch.ones(4))
        self.calls, self.seen, self.generator = 0, [], torch.Generator().manual_seed(1)
        self.average = nn.Parameter(torch.zeros(4), requires_grad=False)

    def forward(self, x, cache):
        global COUNT
        COUNT += 1
        print("forward", COUNT, flush=True)
        remember(x)
        self.calls += 1
        self.seen.append(len(self.seen))
        LOG.append((random.random(), np.random.rand(), torch.rand(1, generator=self.generator).item()))
        cache.layers[0].keys = torch.cat([cache.layers[0].keys, torch.ones(1)])
        self.average.data = self.average.data * 0.5 + 1
        self.scale.fill_(2)
        with torch.autocast("cpu", torch.bfloat16):
            y = self.fc(self.drop(self.norm(x) * self.scale)).float()
        return torch.cat([y, torch.zeros(1, 4) / 0])


class Masked(nn.Module):
    def forward(self, x):
        harmless = torch.where(x > 0, x.log(), 0)
        garbage = torch.empty(64).fill_(float("nan")).zero_()
        huge = (x * 0 + 100).exp()
        return huge - huge + harmless + garbage[0]


class InPlace(nn.Module):
    def forward(self, x):
        return x.mul_(0).div_(0)


class Once(nn.Module):
    first = True

    def forward(self, x):
        divisor, Once.first = (0 if Once.first else 1), False
        return x / divisor


class BadWeight(nn.Linear):
    def reset_parameters(self):
        super().reset_parameters()
        self.weight.data[0, 0] = float("nan")


class Large(nn.Module):
    def forward(self, x):
        return (x.abs() + 1).pow(40).clamp(max=1e30).sum(0)


class Raises(nn.Module):
    def forward(self, x):
        return x / next(zeros)


random.seed(0), np.random.seed(0)
zeros, cache = iter([0]), Cache()
model = nn.ModuleDict(dict(stateful=Stateful(), masked=Masked(), in_place=InPlace(), once=Once()))
model.update(dict(weight=BadWeight(4, 4), large=Large(), raises=Raises()))
x = torch.randn(3, 4, requires_grad=True)


def forward():
    y = checkpoint(lambda x: model.stateful(x, cache)[:3], x, use_reentrant=False)
    for name in list(model)[1:]:
        model[name](x.detach().clone())
    return y


model.forward = forward
model().sum().backward()
stateful = model.stateful
print(remember(x), LOG, COUNT)
print(stateful.calls, stateful.seen, cache.layers[0].keys, random.random(), np.random.rand(), torch.rand(1))
print({name: value.tolist() for name, value in stateful.state_dict().items()}, stateful.scale._version)
print(x.grad.tolist(), stateful.fc.weight.grad.tolist())
"""
NAMES = "stateful", "masked", "in_place", "once", "weight", "large", "raises"


@pytest.fixture(scope="module")
def asked(module_work):
    work = module_work.subfolder("why")
    work.write(PRELUDE, MODULES)
    rules = [f"break nonfinite {name}:out" if name != "large" else "watch large:out if max > 1e6" for name in NAMES]
    questions = ["why --json", "continue"] * len(NAMES)
    result = work.run(*rules, "run", *questions, options=["--no-dump"], program=[sys.executable, "train.py"])
    assert [stop["probe"] for stop in result.stops] == [f"{name}:out" for name in NAMES], result.stderr
    result.work, result.by_name = work, dict(zip(NAMES, result.answers, strict=True))
    return result


def test_the_program_is_left_as_it_was(asked):
    assert asked.by_name["stateful"]["outcome"] == "confirmed"
    assert asked.stdout == asked.work.python().stdout and not asked.report["errors"]


def test_a_nan_that_is_masked_is_not_blamed_and_an_overflow_is(asked):
    answer = asked.by_name["masked"]
    assert op_of(answer) == ("aten.exp.default", "huge = (x * 0 + 100).exp()")
    assert answer["origin"]["then"]["name"] == "aten.sub.Tensor"


@pytest.mark.parametrize(
    ("name", "outcome", "words"),
    [
        ("once", "not-reproduced", "did not come back"),
        ("raises", "impossible", "StopIteration"),
    ],
)
def test_it_says_when_it_cannot_tell(asked, name, outcome, words):
    answer = asked.by_name[name]
    assert answer["outcome"] == outcome and words in answer["explanation"] and "origin" not in answer
    assert shlex.split(answer["commands"][0]) == [
        *("tcgd", "run", "-ex", f"probe --ops {name}", "-ex", f"break nonfinite {name}:out"),
        *("--", sys.executable, "train.py"),
    ]


def test_the_second_run_names_the_operation(asked):
    answer = run_proposal(asked.work, *asked.by_name["once"]["commands"]).answers[0]
    assert op_of(answer) == ("aten.div.Tensor", "return x / divisor")


def test_the_caller_of_a_module_that_overwrites_its_input_is_run_again(asked):
    assert op_of(asked.by_name["in_place"]) == ("aten.div_.Tensor", "return x.mul_(0).div_(0)")


def test_an_operation_is_not_blamed_for_a_bad_weight(asked):
    assert_fields(asked.by_name["weight"]["origin"], inherited=True)


def test_a_watchpoints_condition_says_what_is_bad(asked):
    assert op_of(asked.by_name["large"])[0] == "aten.pow.Tensor_Scalar"


BUSY = """
import threading
import time

torch.set_num_threads(2)
queue, sent, done = [], 0, False


def client():
    global sent
    while not done:
        queue.append(sent := sent + 1)
        time.sleep(0.001)


class Engine(nn.Linear):
    def forward(self, x):
        if sys.argv[1] == "shared":
            total.add_(1)
        return super().forward(x).exp().sum(0) * (x @ x.T).max().exp()


total = torch.zeros(1).share_memory_()
model = Engine(512, 512)
model.queue = queue
(thread := threading.Thread(target=client)).start()
model(torch.randn(512, 512))
done = True
thread.join()
print(len(queue) == sent, total.item())
"""


@pytest.mark.parametrize(("kind", "outcome", "total"), [("plain", "confirmed", 0), ("shared", "impossible", 1)])
def test_openmp_other_threads_and_shared_memory(work, kind, outcome, total):
    work.write(PRELUDE, BUSY)
    result = work.run("run", "why --json", "continue", args=[kind], env={"OMP_NUM_THREADS": None})
    assert result.answers[0]["outcome"] == outcome and result.stdout == f"True {total:.1f}\n"


def test_a_dump_keeps_the_answer(work):
    work.write(TRAIN)
    commands = "watch gate:out if max > 1e5", "run", "dump before.tcgd", "why --json", "dump after.tcgd"
    live = work.run(*commands, args=["huge"]).answers[0]
    assert live["outcome"] == "confirmed" and work.query("why", "after.tcgd") == live
    assert "-ex run -ex why" in work.query("why", "before.tcgd")["commands"][0]


def test_operations_are_recorded_and_compared(work):
    work.write(TRAIN)
    work.run("record good.tcgd").expect("clean")
    record, compare = work.run("reference good.tcgd", "run", "why --json", args=["drift"]).answers[0]["commands"]
    work.execute("sh", "-c", record.removesuffix(" drift")).expect("clean")
    answer = run_proposal(work, compare).expect("stopped").answers[0]
    assert "values[1, 2] = " in answer["op"]["code"]
    # Operations that only one of two runs probes are no difference.
    work.run("probe --ops *", "reference good.tcgd").expect("clean")
    work.run("reference tcgd-ops.tcgd").expect("clean")


scenarios = Scenarios()


@pytest.fixture(scope="module")
def scenario_run(module_work, bare):
    return scenarios.run(module_work, "probe --ops *", "break nonfinite", "log *:op", "log *:grad_op")


@scenarios.add("""
    safe = Block(lambda m, x: torch.where(x > 0, x.log(), 0).detach() + torch.where(x > 0, x, 1).sqrt())
    encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    inner = Block(lambda m, x: checkpoint(m.encoder, x, use_reentrant=False), encoder=encoder)
    model = chain(fc=nn.Linear(4, 4), act=nn.ReLU(inplace=True), safe=safe, inner=inner, norm=nn.BatchNorm1d(4))
    train(model, torch.optim.AdamW(model.parameters()))
    print([parameter.tolist() for parameter in model.parameters()])
""")
def test_a_healthy_program_is_the_same_and_has_no_stop(unharmed):
    assert {"fc:op.0.addmm", "safe:op.1.log", "fc:grad_op.1.AddmmBackward0.0", "<script>:op.0.pow"} <= set(
        unharmed.probes
    )


@scenarios.add("train(nn.Linear(4, 4), loss=lambda y: (y * (step != 2) / (step != 2) - 1).square().mean())")
def test_a_loss_outside_every_module(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=2)
    assert_fields(outcome.stop["origin"]["op"], name="aten.div.Tensor", line=1)


@scenarios.add("train(nn.Linear(4, 4), loss=lambda y: (y * (step != 2)).square().sum().sqrt())")
def test_the_backward_of_a_loss(outcome):
    assert_fields(outcome.stop["origin"]["op"], name="SqrtBackward0", backward=True)


@scenarios.add("train(Block(lambda m, x: x * m.w.abs().sqrt(), w=nn.Parameter(torch.zeros(4))))")
def test_a_parameters_gradient(outcome):
    assert (outcome.stop["probe"], outcome.stop["origin"]["op"]["name"]) == ("w:grad", "SqrtBackward0")


@scenarios.add("""
    model = nn.Linear(4, 4)
    train(model, torch.optim.Adam(model.parameters(), eps=0), batch=lambda: torch.zeros(3, 4))
""")
def test_an_update(outcome):
    assert (outcome.stop["probe"], outcome.stop["origin"]["op"]["name"]) == ("weight:param", "aten.addcdiv_.default")


def test_a_rule_that_names_operations_stops_at_one(work):
    work.write(PRELUDE, MODULES)
    result = work.run("probe --ops masked", "break nonfinite masked:op", options=["--no-dump"])
    assert columns(result.stops, "probe") == [("masked:op.1.log",)]


@scenarios.add("""
    model = nn.Linear(4, 4)
    for step in range(4):
        model(torch.ones(4) / (step != 2))
""")
def test_the_input_of_a_step_of_inference(outcome):
    assert (outcome.stop["step"], outcome.stop["origin"]["op"]["name"]) == (2, "aten.div.Tensor")


@scenarios.add("""
    batches = [torch.ones(4)]
    train(nn.Linear(4, 4), batch=lambda: (batches.append(torch.ones(4) / (step != 2)), batches.pop(0))[1])
""")
def test_a_batch_that_was_made_a_step_ahead(outcome):
    assert (outcome.stop["step"], outcome.stop["origin"]["op"]["name"]) == (3, "aten.div.Tensor")


@scenarios.add("""
    torch.__future__.set_swap_module_params_on_conversion(True)
    train(model := nn.Linear(4, 4), steps=1)
    print(model.double().weight.dtype)
""")
def test_parameters_can_still_be_swapped(outcome):
    assert outcome.stdout == "torch.float64\n"


def test_in_a_stock_module_the_line_is_the_callers_and_an_infinite_input_is_admitted(work):
    work.write(PRELUDE, "fc = nn.Linear(4, 4)\nfc(torch.full((3, 4), -float('inf')))\n")
    result = work.run("run", "why --json", "why")
    assert op_of(result.answers[0]) == ("aten.addmm.default", "fc(torch.full((3, 4), -float('inf')))")
    assert "The first NaN was made by aten.addmm.default" in result.output


def test_the_second_run_for_a_parameters_gradient_covers_a_penalty_in_the_loss(work):
    work.write(
        PRELUDE,
        """
        fc = nn.Linear(4, 4)
        nn.init.zeros_(fc.bias)
        optimizer = torch.optim.SGD(fc.parameters())
        (fc(torch.ones(4)).sum() + fc.bias.square().sum().sqrt()).backward()
        optimizer.step()
        """,
    )
    work.repl(commands=["run -- " + shlex.join(map(str, (*work.interpreter(), "train.py"))), "dump bug.tcgd"])
    proposal = work.query("why", "bug.tcgd")["commands"][0].replace("PROGRAM", shlex.join([sys.executable, "train.py"]))
    answer = run_proposal(work, proposal).answers[0]
    assert answer["origin"]["op"]["name"] == "SqrtBackward0"


BAD_DATA = """
rows, fc = torch.eye(4), nn.Linear(4, 4)
rows.numpy()[int(sys.argv[1])] = float("nan")
for row in rows:
    fc(row * 2).sum()
"""


def test_no_operation_is_promised_for_bad_data(work):
    work.write(PRELUDE, BAD_DATA)
    answer = work.run("run", "why --json", args=["2"]).answers[0]
    assert answer["origin"]["inherited"] and answer["commands"] == []
    work.write(PRELUDE, BAD_DATA.replace("row * 2", "row"))
    for row, rules, words in (
        (0, (), "before the first call"),
        (2, (), "handed on as it came"),
        (2, ("probe --ops <script>", "break nonfinite"), "look at the data"),
    ):
        answer = work.run(*rules, "run", "why --json", args=[row]).answers[0]
        assert words in answer["explanation"] and answer["commands"] == []
