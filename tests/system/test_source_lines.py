"""A stop gives the lines that the user wrote, whatever has decorated, traced, scripted or compiled them."""

import pytest

from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

MODELS = """
def logged(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Bad(nn.Module):
    def forward(self, x):  # Bad
        y = x - 100
        return y.log()  # cause


class Decorated(nn.Module):
    @torch.no_grad()
    @logged
    @torch.autocast(
        "cpu", enabled=False
    )
    def forward(self, x):  # Decorated
        return (x - 100).log()


class Net(nn.Module):
    def __init__(self, bad):
        super().__init__()
        self.fc, self.bad, self.head = nn.Linear(4, 4), bad, nn.Linear(4, 2)

    def forward(self, x):  # Net
        x = self.fc(x)
        x = self.bad(x)  # call
        return self.head(x)  # next


x = torch.ones(2, 4)
"""
scenarios = Scenarios(MODELS)


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "break nonfinite", "probe --ops *")


@pytest.fixture
def place(module_work, scenario_run):
    """`place(MARK)` is the line of the models that ends in that comment."""
    lines = (module_work / "train.py").read_text().splitlines()
    return lambda mark: f"train.py:{next(n for n, line in enumerate(lines, 1) if line.endswith('# ' + mark))}"


def assert_made_at_the_cause(outcome):
    assert outcome.stop["origin"]["op"]["code"].endswith("# cause"), outcome.text


def own_lines(stop):
    return [(frame["function"], frame["code"]) for frame in stop["stack"] if not frame["library"]]


@scenarios.add("Net(Decorated())(x)")
def test_a_decorated_forward(outcome, place):
    assert f"(Decorated.forward, {place('Decorated')})" in outcome.text


@scenarios.add("torch.jit.script(Net(Bad()))(x)")
def test_torchscript(outcome, place):
    assert_made_at_the_cause(outcome)
    assert f"(Net.forward, {place('Net')})" in outcome.text


@scenarios.add("torch.jit.trace(Net(Bad()), x, check_trace=False)(x)")
def test_a_torchscript_trace(outcome, place):
    assert_made_at_the_cause(outcome)
    assert f"(Net.forward, {place('Net')})" in outcome.text


@scenarios.add("torch.jit.script(Net(Bad())).save('net.pt'); torch.jit.load('net.pt')(x)")
def test_torchscript_from_a_file(outcome, place):
    assert_made_at_the_cause(outcome)
    assert f"(Net.forward, {place('Net')})" in outcome.text


@scenarios.add("torch.fx.symbolic_trace(Net(Bad()))(x)")
def test_a_symbolic_trace(outcome, place):
    assert_made_at_the_cause(outcome)
    assert f"(Net.forward, {place('Net')})" in outcome.text and f"At {place('next')} in forward" in outcome.text


@scenarios.add("""
    exported = torch.export.export(Net(Bad()), (x,))
    print(any("tcgd" + os.sep + "_" in (node.stack_trace or "") for node in exported.graph.nodes))
    exported.module()(x)
""")
def test_an_export(outcome, place):
    assert_made_at_the_cause(outcome)
    assert f"(Net.forward, {place('Net')})" in outcome.text and outcome.stdout == "False\n"


@scenarios.add("""
    torch.export.save(torch.export.export(Net(Bad()), (x,), strict=True), "net.pt2")
    torch.export.load("net.pt2").module()(x)
""")
def test_a_strict_export_from_a_file(outcome, place):
    assert_made_at_the_cause(outcome)
    assert f"(Net.forward, {place('Net')})" in outcome.text


@scenarios.add("torch.export.unflatten(torch.export.export(Net(Bad()), (x,)))(x)")
def test_an_unflattened_export(outcome, place):
    assert_made_at_the_cause(outcome)
    assert f"bad (Bad.forward, {place('Bad')})" in outcome.text


@scenarios.add("torch.compile(Net(Bad()), backend='aot_eager')(x)")
def test_a_compiled_model(outcome, place):
    assert f"At {place('call')} in forward" in outcome.text


@scenarios.add("""
    @torch.compile(backend="aot_eager")
    def run(model, x):
        print("earlier")
        x = x + 1
        print("earlier")
        y = model(x)
        print("later")
        return y

    run(Net(Bad()), x)
""")
def test_a_compiled_function_with_graph_breaks(outcome):
    assert own_lines(outcome.stop)[:3] == [
        ("forward", "x = self.bad(x)  # call"),
        ("run", "y = model(x)"),
        ("<module>", "run(Net(Bad()), x)"),
    ]


@scenarios.add("""
    import tcgd

    @torch.compile(backend="aot_eager")
    def run(x):
        y = tcgd.probe("logs", (x - 100).log())
        print("later")
        return y

    run(x)
""")
def test_an_explicit_probe_in_compiled_code(outcome):
    assert own_lines(outcome.stop)[0] == ("run", 'y = tcgd.probe("logs", (x - 100).log())')
