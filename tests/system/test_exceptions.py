"""`break exception`: what the stop says, and that the program fails as it would have."""

import re
import sys

import pytest

from harness import PRELUDE, assert_fields, columns

pytestmark = pytest.mark.fork_server

#: `train(step)` calls step(model, N) three times. Each of the model's children takes float32[3, 4].
TOOLS = """
import threading
import torch.nn.functional as F


def train(model, step=lambda model, number: model(torch.randn(3, 4)).sum().backward()):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for number in range(3):
        step(model, number)
        optimizer.step()


def chain(**children):
    model = nn.Sequential()
    for name, child in children.items():
        model.add_module(name, child)
    return model
"""

BAD_TOKEN = """
def step(model, number):
    tokens = torch.ones(3, 5, dtype=torch.long)
    tokens[2, 1:3] = 9 + (number == 2)
    model(tokens).sum().backward()

train(chain(embed=nn.Embedding(10, 4), head=nn.Linear(4, 2)), step)
"""


def fail(work, source, *commands, **options):
    work.write(PRELUDE, TOOLS, source)
    return work.run(*commands, **options).expect("program-failed")


def text_of(result):
    """What tcgd said of the stop, without the program's traceback."""
    return result.stderr.partition("Traceback")[0]


def test_a_token_beyond_the_vocabulary(work):
    result = fail(work, BAD_TOKEN)
    (stop,) = result.stops
    assert_fields(stop, reason="exception", culprit="embed", step=2, phase="forward", rule=0)
    assert_fields(stop["exception"], type="IndexError", message="index out of range in self")
    assert_fields(stop["exception"]["index"], name="embed:in", first_index=11, value=10, count=2, size=10)
    assert "embed:in has 10 at [2, 1], which is out of range for a size of 10; so is 1 more." in result.stderr
    assert result.report["program"] == {"exit_status": 1, "signal": None}
    assert work.query("print", "tcgd-stop-1.tcgd", "[2]")["values"] == [1, 10, 10, 1, 1]
    assert columns(work.query("where", "tcgd-stop-1.tcgd")["modules"], "path") == [("embed",), ("",)]
    assert not work.query("why", "tcgd-stop-1.tcgd")["commands"]
    work.tcgd("verdict", "tcgd-stop-1.tcgd").expect("program-failed")


@pytest.mark.parametrize(
    ("statement", "name", "size"),
    [
        ("F.cross_entropy(scores, labels)", "target", None),
        ("scores[labels]", "labels", 3),
        ("scores[labels] = 0", "labels", 3),
        ("scores.gather(1, batch['labels'][:, None])", "batch.labels", 4),
        ("scores.index_select(0, labels)", "labels", None),
        ("scores.index_select(1, labels)", "labels", 4),
        ("F.embedding_bag(labels[None], scores)", "input", 3),
    ],
)
def test_an_index_outside_modules(work, statement, name, size):
    source = f"scores, labels = torch.ones(3, 4), torch.tensor([0, 7, 1])\nbatch = dict(labels=labels)\n{statement}"
    (stop,) = fail(work, source).stops
    assert stop["culprit"] == "<script>"
    assert_fields(stop["exception"]["index"], name=name, first_index=1, value=7, size=size)


def test_an_input_that_only_happens_to_hold_the_index_is_not_blamed(work):
    source = """
        class Position(nn.Module):
            def forward(self, tokens):
                return torch.ones(3)[torch.arange(len(tokens), device=tokens.device)]

        Position()(torch.tensor([3, 0, 0, 0]))
        """
    assert "index" not in fail(work, source).stops[0]["exception"]


def test_a_wrong_shape_in_a_modules_own_code(work):
    result = fail(
        work,
        """
        class Mask(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mask", torch.ones(5))

            def forward(self, x):
                unrelated, doubled = x[0], 2 * x
                return doubled * self.mask

        try:
            train(chain(fc=nn.Linear(4, 4), mask=Mask()))
        except RuntimeError as error:
            raise ValueError("training failed") from error
        """,
    )
    assert_fields(result.stops[0], culprit="mask", step=0)
    assert "mask:in is float32[3, 4], doubled is float32[3, 4], mask.mask:buffer is float32[5]." in text_of(result)
    assert "in forward: return doubled * self.mask" in text_of(result)


OVERWRITES = {
    "in a module": """
        class Block(nn.Module):
            def forward(self, x):
                x = x + 1
                x += 2
                y = x.sigmoid()
                z = y + 3
                y += z  # cause
                return y

        train(chain(fc=nn.Linear(4, 4), block=Block()))
        """,
    "in a helper of the next module": """
        def hide(x):
            x[:, 0] = 0  # cause
            return x

        class Block(nn.Module):
            def forward(self, x):
                return hide(x) * 2

        train(chain(fc=nn.Linear(4, 4), tanh=nn.Tanh(), block=Block()))
        """,
    "by a layer": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.relu = nn.Linear(4, 4), nn.ReLU(inplace=True)

            def forward(self, x):
                x = self.fc(x).exp()
                return self.relu(x)  # cause

        train(Net())
        """,
    "of an input that was saved": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)

            def forward(self, x):
                x = self.a(x)
                x += self.b(x)  # cause
                return x

        train(Net())
        """,
    "of a buffer": """
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("scale", torch.ones(4))

            def forward(self, x):
                y = x * self.scale
                self.scale.mul_(0.9)  # cause
                return y

        train(chain(fc=nn.Linear(4, 4), scale=Scale()))
        """,
    "in the script": """
        def step(model, number):
            y, other = model(torch.randn(3, 4)), torch.ones(2)
            y.clamp_(0, 0.5)  # cause
            other += 1
            y.sum().backward()

        train(chain(fc=nn.Linear(4, 4), sigmoid=nn.Sigmoid()), step)
        """,
    "by an update": """
        generator, critic = nn.Linear(4, 4), nn.Linear(4, 2)
        first, second = (torch.optim.SGD(each.parameters(), 0.1) for each in (generator, critic))
        score = critic(generator(torch.randn(3, 4))).sum()
        score.backward(retain_graph=True)
        second.step()  # cause
        first.step()
        (-score).backward()
        """,
}


@pytest.mark.parametrize("case", OVERWRITES)
def test_the_line_that_changed_what_backward_needs(work, case):
    result = fail(work, OVERWRITES[case])
    assert result.stops[0]["phase"] == "backward"
    (line,) = re.findall(r"^    (?:changed|or) at .*", text_of(result), re.MULTILINE)
    assert line.endswith("# cause"), text_of(result)
    assert result.stops[0]["exception"]["overwritten"]["inferred"] == (case not in ("in the script", "by an update"))


def test_looking_for_that_line_recomputes_nothing(work):
    source = """
        from torch.utils.checkpoint import checkpoint

        def tail(x):
            print("tail")
            return x.sin()

        def step(model, number):
            y = model(torch.randn(3, 4)).exp()
            y += 1
            checkpoint(tail, y, use_reentrant=False).sum().backward(retain_graph=True)

        train(nn.Linear(4, 4), step)
        """
    result = fail(work, source)
    assert result.stdout == "tail\ntail\n" and "y += 1" in text_of(result)


HOOK = "sys.excepthook = lambda *error: (print('hook', sys.__excepthook__(*error)), os._exit(9))\n"


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (
            "print(sys.excepthook is sys.__excepthook__, threading.excepthook is threading.__excepthook__)" + BAD_TOKEN,
            1,
        ),
        (HOOK + OVERWRITES["by an update"].replace("\n        ", "\n"), 9),
        ("torch.distributed.all_reduce(nn.Linear(2, 2)(torch.ones(2)))", 1),
        ("F.cross_entropy(nn.Linear(2, 2)(torch.ones(1, 2)), torch.tensor([5]))", 1),
    ],
    ids=["module", "backward", "decorated", "function"],
)
def test_the_traceback_and_the_hooks_are_the_programs(work, source, status):
    result = fail(work, source, options=["--no-dump"])
    bare = work.execute(*work.interpreter(probed=False), "train.py")
    assert (bare.status, bare.stdout) == (status, result.stdout) and bare.stderr in result.stderr
    assert result.report["program"]["exit_status"] == status and len(result.stops) == 1


ODD = {
    "compiled index": "torch.compile(chain(embed=nn.Embedding(3, 2)), backend='aot_eager')(torch.tensor([1, 5]))",
    "vmap": "torch.vmap(lambda row, index: model(row)[index])(torch.ones(3, 4), torch.tensor([0, 9, 1]))",
    "sparse": "x = torch.eye(5).to_sparse(); model(x)",
    "nested": "x = torch.nested.nested_tensor([torch.ones(2, 5), torch.ones(1, 5)]); model(x)",
    "meta": "with torch.device('meta'): chain(fc=nn.Linear(4, 4))(torch.ones(5))",
    "no message": "raise type('Odd', (Exception,), {'__str__': lambda self: 1 / 0})",
    "huge index": "index = torch.ones(1).int(); int(f'{index} \\0\\udc80 index 99999999999 is out of bounds')",
    "__getattr__": "o = type('Options', (dict,), {'__slots__': (), '__getattr__': dict.__getitem__})(); o.rate",
    "dead proxy": "import weakref; proxy = weakref.proxy(nn.Tanh()); proxy.shape",
    "twice backward": "y = model(torch.ones(4)).exp().sum(); y.backward(); y.backward()",
    "custom function": """
        class Keep(torch.autograd.Function):
            forward = staticmethod(lambda context, x: (context.save_for_backward(x), x.clone())[1])
            backward = staticmethod(lambda context, gradient: context.saved_tensors[0])

        x = model(torch.ones(4))
        y = Keep.apply(x)
        x += 1
        y.sum().backward()
        """,
}


@pytest.mark.parametrize("case", ODD)
def test_any_exception_is_one_stop_and_no_error(work, case):
    work.write(PRELUDE, TOOLS, "model = chain(fc=nn.Linear(4, 4))\nmodel(torch.ones(4))", ODD[case])
    result = work.run("run", "py 1", "pdb where").expect("program-failed")
    assert columns(result.stops, "reason") == [("exception",)] and "tcgd: py" not in result.stderr


@pytest.mark.parametrize(
    "source",
    ["model.add_module('again', type('Again', (nn.Module,), {'forward': lambda self, x: model(x)})())", ""],
    ids=["of a module", "of a function"],
)
def test_endless_recursion_is_the_programs_failure(work, source):
    calls = "def loop(x):\n    return loop(model(x))\n\nloop(torch.ones(4))"
    (stop,) = fail(work, f"model = chain(tanh=nn.Tanh())\n{source}\n{calls}").stops
    assert stop["exception"]["type"] == "RecursionError"


def test_an_exception_that_is_caught_is_no_stop_and_keeps_nothing(work):
    work.write(
        PRELUDE,
        """
        import gc, traceback, weakref

        gc.disable()
        model = nn.Sequential(nn.Linear(4, 4))
        model(torch.ones(4))
        x = torch.ones(5)
        reference = weakref.ref(x)
        try:
            model(x)
        except RuntimeError:
            traceback.print_exc(file=sys.stdout)
        del x
        print(reference())
        """,
    )
    result = work.run().expect("clean")
    assert not result.stops and result.stdout == work.python().stdout and result.stdout.endswith("\nNone\n")


@pytest.mark.parametrize("statement", ["sys.exit(3)", "raise KeyboardInterrupt"])
def test_leaving_on_purpose_is_no_stop(work, statement):
    assert not fail(work, f"train(nn.Linear(4, 4))\n{statement}").stops


def test_the_rule_leaves_the_default_one_and_can_be_disabled(work):
    result = fail(work, BAD_TOKEN, "break exception", "run", "info rules --json", "print nothing")
    assert columns(result.answers[0]["rules"], "rule", "hits") == [("break exception", 1), ("break nonfinite", 0)]
    assert result.stops[0]["rule"] == 1
    assert not fail(work, BAD_TOKEN, "break exception", "disable 1").stops


def test_quit_at_the_stop_lets_the_exception_end_the_program(work):
    result = fail(work, "import atexit\natexit.register(print, 'cleaned up')" + BAD_TOKEN, "run", "quit")
    assert result.stdout == "cleaned up\n" and "\nIndexError: index out of range in self\n" in result.stderr


def test_a_thread_that_dies_in_a_module_does_not_end_the_run(work):
    work.write(
        PRELUDE,
        TOOLS,
        """
        model = chain(fc=nn.Linear(4, 4))
        for target in lambda: 1 / 0, lambda: model(torch.ones(5)):
            thread = threading.Thread(target=target)
            thread.start()
            thread.join()
        model(torch.ones(4) * float(sys.argv[1]))
        """,
    )
    result = work.run(args=["1"]).expect("clean")
    assert columns(result.stops, "reason", "culprit") == [("exception", "fc")]
    assert "an exception ended a thread or a process, but the program exited with 0" in result.report["notes"]
    assert "\nZeroDivisionError" in result.stderr and "\nRuntimeError: mat1" in result.stderr
    work.write((work / "train.py").read_text().replace("model(torch.ones(4) *", "model(torch.zeros(4) /"))
    assert columns(work.run(args=["0"]).expect("stopped").stops, "reason") == [("exception",), ("nonfinite",)]


def test_a_process_that_spawn_has_started(work):
    source = """
        def main(rank):
            chain(fc=nn.Linear(4, 4))(torch.ones(5))

        torch.multiprocessing.start_processes(main, start_method="fork")
        """
    assert columns(fail(work, source).stops, "reason", "culprit") == [("exception", "fc")]


def test_under_gdb(work):
    work.write(PRELUDE, TOOLS, BAD_TOKEN)
    result = work.gdb(
        "tcgd break exception", "run", "tcgd print [2] --json", "tcgd quit", program=[sys.executable, "train.py"]
    )
    assert result.expect("program-failed").answers[0]["values"] == [1, 10, 10, 1, 1]
