"""`break nonfinite --padding`, on the host, on a device and in replays."""

import pytest

import devices
from harness import PRELUDE, assert_fields
from scenarios import TOOLS as SCENARIO_TOOLS
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

#: `serve` takes a batch for each step, which is what each layer gives in it. Only copies run on a device.
TOOLS = """
from numpy import s_ as S

torch.set_grad_enabled(False)


def batch(*bad, shape=(8, 6), by=NAN):
    values = torch.ones(shape)
    for index in bad:
        values[index] = by
    return values


def serve(*steps, through=os.environ.get("WAY")):
    device = "cpu" if through == "cpu" else "cuda"
    held = [values.clone().to(device) for values in steps[0]]
    layers = [Block(lambda m, x, values=values: values.clone()) for values in held]
    model, x = chain(**dict(zip("abcd", layers))), batch().to(device)
    run = capture(model, x, warm_up=0)[0].replay if through == "graph" else lambda: model(x)
    for given in steps:
        for values, new in zip(held, given):
            values.copy_(new)
        run()
"""

scenarios = Scenarios(devices.TOOLS + TOOLS)


@pytest.fixture(scope="module", params=["cpu", "cuda", "graph"])
def way(request):
    return request.param


@pytest.fixture(scope="module")
def scenario_run(module_cuda, way):
    commands = "break nonfinite --padding", "check *:out absmax < 1e9", "log *:out"
    return scenarios.run(module_cuda, *commands, env={"WAY": way})


def serving(steps):
    return scenarios.add(f"serve({steps})")


def assert_stops(outcome, way, culprit):
    """In the second step."""
    assert_fields(outcome.stop, reason="nonfinite", step=1, culprit=f"Sequential.{culprit}", culprit_certain=True)
    assert (outcome.stop.get("device"), outcome.stop["replay"]) == {
        "cpu": (None, None),
        "cuda": (0, None),
        "graph": (0, 2),
    }[way]


@serving("*([batch(S[live:]), batch(S[live:, 2]), batch(S[7], by=INF)] for live in (7, 3, 1, 5))")
def test_padding_of_any_length_passes(outcome):
    outcome.assert_healthy()


@serving("*[[batch(S[5:, 1]), batch(S[5:])]] * 3")
def test_rows_that_are_bad_in_part(outcome):
    outcome.assert_healthy()


@serving("[batch(S[5:]), batch(S[20:], shape=(32, 3)), batch(S[:, 5:], shape=(3, 8, 2)), batch(S[3:], shape=(4, 2))]")
def test_merged_transposed_and_other_batches(outcome):
    outcome.assert_healthy()


@serving("[batch(S[5:]), batch(S[5:]), batch()], [batch(S[6:]), batch(S[:]), batch(S[:])]")
def test_whatever_spreads_it_is_blamed(outcome, way):
    assert_stops(outcome, way, "b")
    assert_fields(outcome.stop, padding={"from": 6, "rows": 8}, first_index=0)
    assert "in every row" in outcome.text, "the padding has taken the room for the evidence"
    assert "bad only in the padding, so the cause is in Sequential.b" in outcome.text
    assert "The padding is from row 6 on, in a batch of 8." in outcome.text


@serving("[batch(S[5:]), batch(S[5:])], [batch(S[5:]), batch(S[4:])]")
def test_a_spread_by_one_row(outcome, way):
    assert_stops(outcome, way, "b")


@serving("[batch(), batch()], [batch(S[4], S[6:]), batch()]")
def test_a_bad_row_before_a_good_one_is_no_padding(outcome, way):
    assert_stops(outcome, way, "a")
    assert "padding" not in outcome.stop


@serving("[batch(), batch(shape=(6, 6))], [batch(S[5:]), batch(S[5:], shape=(6, 6))]")
def test_a_bad_row_that_is_left_when_the_padding_is_cut_off(outcome, way):
    assert_stops(outcome, way, "b")


@scenarios.add("""
    masked = batch(S[5:])
    masked[:5, 0] = -INF
    masked[6] = INF
    serve([masked, masked])
""")
def test_a_mask_in_the_live_rows(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    write = Block(lambda m, x, output: (output.copy_(batch(S[4:])), None)[1])

    def forward(m, x):
        output = batch(S[7:])
        m.write(x, output=output)
        return m.tail(output)

    Block(forward, write=write, tail=Copy())(batch())
""")
def test_a_buffer_that_holds_an_earlier_batchs_padding(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    def forward(m, x):
        return [m.tail(m.pad(x, live)) for live in (7, 6, 2)]

    Block(forward, pad=Block(lambda m, x, live: batch(S[live:])), tail=Copy())(batch())
""")
def test_a_call_that_loops_over_batches(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    backbone, head = Block(lambda m, x: batch(S[5:])), nn.Linear(6, 3)
    logits = head(backbone(batch()))
    print(logits.softmax(1).argmax(1)[:5].tolist(), logits[:5].sum().item(), logits.tolist()[:5])
""")
def test_padding_may_go_through_the_script(outcome, scenario_run):
    outcome.assert_healthy()
    assert "unknown-origin" not in scenario_run.not_covered


@scenarios.add("print(Block(lambda m, x: batch(S[5:]))(batch()).mean().item())")
def test_a_mean_over_the_padding_in_the_script(outcome):
    assert_fields(outcome.stop, probe="<script>:out.item", culprit="<script>")


@scenarios.add("""
    torch.set_grad_enabled(True)
    model = chain(pad=Block(lambda m, x: batch(S[5:])), fc=nn.Linear(6, 6))
    train(model, steps=1, loss=lambda y: y[:5].sum())
""")
def test_padding_that_reaches_a_weights_gradient(outcome):
    assert_fields(outcome.stop, probe="fc.weight:grad", culprit="fc")


PROGRAM = PRELUDE, SCENARIO_TOOLS, scenarios.common


@pytest.mark.parametrize("through", ["cpu", "graph"])
@pytest.mark.parametrize(("bad", "last_rows"), [("S[5:, 1]", 3), ("S[5], S[7]", None), ("S[:]", None)])
def test_a_stop_in_the_last_rows_suggests_it(cuda, through, bad, last_rows):
    cuda.write(*PROGRAM, f"serve([batch({bad})], through={through!r})")
    result = cuda.run().expect("stopped")
    assert result.stop.get("last_rows") == last_rows
    advice = "It is only in the last 3 rows. If that is padding, use `break nonfinite --padding`."
    assert (advice in result.stderr) == bool(last_rows)


@pytest.mark.parametrize("commands", [("run", "why"), ("probe --ops *",)])
def test_the_operation_that_spreads_it_is_named(work, commands):
    scale = "Block(lambda m, x: x / x.abs().amax())"
    work.write(*PROGRAM, f"chain(pad=Block(lambda m, x: x / batch(S[5:], by=0) * 0), scale={scale})(batch())")
    result = work.run("break nonfinite --padding", *commands).expect("stopped")
    assert "The first bad value was made by aten.amax" in result.output


def test_rows_that_a_device_cannot_show_rule_out_clean(cuda):
    cuda.write(*PROGRAM, "serve([batch(S[5:, 1], shape=(8, 1 << 14))], through='cuda')")
    result = cuda.run("set evidence 64K", "break nonfinite --padding").expect("inconclusive")
    assert "unknown-rows" in result.not_covered


@pytest.mark.parametrize(("rest", "named"), [("--strict", "--strict"), ("fc:out[:4]", "a slice")])
def test_what_it_does_not_go_with(work, rest, named):
    result = work.run(f"break nonfinite --padding {rest}")
    assert result.status == 2 and f"--padding does not go with {named}" in result.stderr
