"""What `clean` promises: the guard, bounds, buffers, objects, written arguments, overflows and loss scalers."""

import pytest

from harness import PRELUDE, TRAIN, assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
x = torch.randn(3, 4)


class Box:
    def __init__(self, **members):
        vars(self).update(members)


def garbage(*shape):
    return torch.full(shape, -1, dtype=torch.int32).view(torch.float32)


def caller(function, **members):
    return Block(function, fc=nn.Linear(4, 4), **members)


def with_buffer(function, values):
    block = Block(function)
    block.register_buffer("kept", values)
    return chain(fc=nn.Linear(4, 4), block=block)


def scale_by_hand(steps, bad, scale=2.0**20, checks=True, growth=1):
    model = chain(fc=nn.Linear(4, 4), odd=Block(lambda m, x: spoil_gradient(x, 1, bad(turn))), head=nn.Linear(4, 1))
    optimizer = sgd(model)
    for turn in range(steps):
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.float16):
            loss = model(x).float().square().mean()
        (loss * scale).backward()
        if checks and not all(p.grad.isfinite().all() for p in model.parameters()):
            scale /= 2
            continue
        for p in model.parameters():
            p.grad /= scale
        optimizer.step()
        scale *= growth
    return scale
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "break nonfinite", "log *:out")


@pytest.mark.parametrize("command", ["record run.tcgd", "log head.bias:param", "watch head.bias:param if max > 9"])
def test_the_first_nan_fails_any_run_and_halts_none(work, command):
    work.write(TRAIN)
    result = work.run(command, args=["nan"])
    assert len(result.expect("stopped").stops) == 1
    assert_fields(result.stop, reason="nonfinite", rule=0, probe="gate:out", step=2)
    assert result.stdout.endswith("done\n")


def test_ignore_and_a_rule_of_ones_own_narrow_the_guard(work):
    work.write(PRELUDE, "nn.Sequential(nn.Threshold(9, float('nan')))(torch.ones(2))")
    work.run("log 0:in", "ignore *:out").expect("clean")
    work.run("break nonfinite *:in").expect("clean")


def test_a_bound_fails_on_nan_but_not_on_a_mask(work):
    work.write(
        PRELUDE,
        """
        import tcgd

        tcgd.command("check x l2 < 100")
        for value in "-inf", "nan":
            tcgd.probe("x", torch.tensor([1, float(value)]))
            print(tcgd.check_status().ok, tcgd.check_status().first_index)
        """,
    )
    assert work.python().stdout.splitlines() == ["True None", "False 1"]


def test_the_verdict_says_what_was_let_pass(work):
    work.write(PRELUDE, "nn.Sequential(nn.Threshold(9, -float('inf')))(torch.ones(2))")
    assert (
        "let pass, as a mask, a placeholder or unused memory, in Sequential.0:out and 1 more"
        in work.run().expect("clean").stderr
    )


ROOT_AT_ZERO = "model = Block(lambda m, x: x * m.gain.sqrt(), gain=nn.Parameter(torch.zeros(4)), fc=nn.Linear(4, 4))\n"


@scenarios.add(ROOT_AT_ZERO + "model(x).sum().backward()")
def test_a_gradient_with_no_optimizer(outcome):
    assert_fields(outcome.stop, probe="gain:grad", culprit="")


@scenarios.add(ROOT_AT_ZERO + "train(model, sgd(model.fc), loss=torch.sum)")
def test_a_gradient_that_is_in_none_of_the_optimizers(outcome):
    assert_fields(outcome.stop, probe="gain:grad", step=0)


@scenarios.add(ROOT_AT_ZERO + "optimizer = sgd(model); model(x).sum().backward(); optimizer.zero_grad()")
def test_a_gradient_that_is_thrown_away(outcome):
    assert_fields(outcome.stop, probe="gain:grad")


@scenarios.add(ROOT_AT_ZERO + "optimizer = sgd(model); model(x).sum().backward()")
def test_a_gradient_that_no_update_follows(outcome):
    assert_fields(outcome.stop, probe="gain:grad")


@scenarios.add("""
    model = chain(attention=Block(lambda m, x: m.heads(x, x, x)[0], heads=nn.MultiheadAttention(4, 1)))
    model.attention.heads.out_proj.bias.data[1] = NAN
    model(x)
""")
def test_a_bad_weight_is_the_source(outcome):
    assert_fields(outcome.stop, culprit="attention.heads", source="attention.heads.out_proj.bias:param")


@scenarios.add("""
    model = with_buffer(lambda m, x: (m.kept[step].copy_(spoil(x[0], 2, step == 2)), x)[1], torch.zeros(9000, 4))
    with torch.inference_mode():
        for step in range(4):
            model.eval()(x)
""")
def test_a_buffer_that_turns_bad_stops_at_that_call(outcome):
    assert_fields(outcome.stop, probe="block.kept:buffer", culprit="block", step=2, first_index=10)


@scenarios.add("""
    model = chain(norm=nn.BatchNorm1d(4))
    model(x)
    model(x * 1e30)
""")
def test_running_statistics_that_overflow(outcome):
    assert_fields(outcome.stop, culprit="norm", step=1)


@scenarios.add("train(with_buffer(lambda m, x: (m.kept.fill_(INF if step % 2 else 1), x)[1], torch.tensor(INF)))")
def test_a_running_minimum_may_be_reset(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    policy = Block(lambda m, x: torch.distributions.Normal(spoil(x, 5), 1, validate_args=False))
    caller(lambda m, x: m.policy(m.fc(x)), policy=policy)(x)
""")
def test_a_result_inside_a_distribution(outcome):
    assert_fields(outcome.stop, probe="policy:out.loc", culprit="policy", first_index=5)


@scenarios.add("""
    class Slotted:
        __slots__ = "unset", "value"

    def forward(m, x):
        result = Slotted()
        result.value = [Box(deep=spoil(x, 1), owner=m)]
        return result

    Block(forward)(x)
""")
def test_a_result_in_nested_objects_and_slots(outcome):
    assert_fields(outcome.stop, probe="Block:out.value.0.deep")


CACHE = """
    def attend(m, x, cache):
        cache.keys[m.number][step] = spoil(x[0], 3, {})
        return x

    layers = nn.ModuleList(Block(attend, number=number) for number in range({}))
    model = caller(lambda m, x, cache: [layer(x, cache) for layer in m.layers][-1], layers=layers)
    cache = Box(keys=[{}(4, 4) for _ in layers])
    for step in range(4):
        model(x, cache=cache)
"""


@scenarios.add(CACHE.format("step == 2 and m.number == 1", 2, "torch.zeros"))
def test_a_cache_that_turns_bad(outcome):
    assert_fields(outcome.stop, probe="layers.1:out.in.1.keys.1", culprit="layers.1", step=2, first_index=11)


@scenarios.add(CACHE.format("step == 2 and m.number == 7", 12, "torch.zeros"))
def test_a_whole_models_cache_is_searched_by_its_outermost_call(outcome):
    assert_fields(outcome.stop, probe=":out.in.cache.keys.7", culprit_certain=False, step=2)


@scenarios.add(CACHE.format(False, 6, "garbage"))
def test_unused_slots_of_a_cache_may_hold_anything(outcome):
    outcome.assert_healthy()


@scenarios.add(CACHE.format("step == 2 and m.number == 1", 2, "garbage"))
def test_a_nan_that_is_written_among_those_stops(outcome):
    assert_fields(outcome.stop, culprit="layers.1", step=2)


@scenarios.add("caller(lambda m, batch: m.fc(batch.x))(Box(x=spoil(x, 2)))")
def test_a_bad_input_inside_an_object(outcome):
    assert_fields(outcome.stop, probe=":in.x", culprit="<script>")


WRITES = """
    def forward(m, x):
        buffer = {}(3, 4)
        m.write(x, buffer)
        return m.fc(buffer)

    with torch.{}():
        caller(forward, write=Block(lambda m, x, to: ({}, x.sum())[1]))(x)
"""


@scenarios.add(WRITES.format("garbage", "no_grad", "to.copy_(x)"))
def test_what_an_output_buffer_held_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add(WRITES.format("garbage", "inference_mode", "to.numpy().fill(1)"))
def test_also_if_a_custom_kernel_writes_it(outcome):
    outcome.assert_healthy()


@scenarios.add(WRITES.format("garbage", "no_grad", "to.copy_(spoil(x, 7))"))
def test_a_nan_in_place_of_that_is_the_writers(outcome):
    assert_fields(outcome.stop, probe="write:out.in.1", culprit="write", culprit_certain=True, first_index=7)


@scenarios.add(WRITES.format("torch.zeros", "inference_mode", "to.copy_(spoil(x, 7))"))
def test_a_written_argument_is_an_output_where_tensors_have_no_version(outcome):
    assert_fields(outcome.stop, probe="write:out.in.1", culprit="write")


@scenarios.add(WRITES.format("garbage", "no_grad", "None"))
def test_a_bad_argument_that_is_not_written_is_the_callers(outcome):
    assert_fields(outcome.stop, probe="write:in.1", culprit="")


@scenarios.add("""
    add = Block(lambda m, x, residual: residual.add_(x))
    caller(lambda m, x: m.add(x, spoil(x, 1)), add=add)(x)
""")
def test_so_is_one_that_is_updated_in_place(outcome):
    assert_fields(outcome.stop, probe="add:in.1", culprit="")


@scenarios.add("""
    try:
        caller(lambda m, x: m.fails(x, spoil(x, 1)), fails=Block(lambda m, a, b: 1 / 0))(x)
    except ZeroDivisionError:
        pass
""")
def test_and_one_whose_call_raises(outcome):
    assert_fields(outcome.stop, probe="fails:in.1", culprit="")


@scenarios.add("""
    model = chain(scale=Block(lambda m, x: x * 300), drop=nn.Identity(), norm=nn.LayerNorm(4).half())
    model(torch.tensor([[-300.0, 1, 2, 3]]).half())
""")
def test_an_overflow_to_minus_inf_is_its_makers(outcome):
    assert_fields(outcome.stop, probe="norm:out", culprit="scale")


@scenarios.add("assert scale_by_hand(40, lambda turn: False, growth=1.5) < 2**20")
def test_overflows_under_a_scaler_of_ones_own_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("scale_by_hand(40, lambda turn: False, scale=2.0**40)")
def test_nor_is_a_long_way_down_to_a_scale_that_works(outcome):
    outcome.assert_healthy()


@scenarios.add("scale_by_hand(60, lambda turn: turn > 9 and turn % 3)")
def test_a_nan_that_no_scale_cures_stops(outcome):
    assert_fields(outcome.stop, culprit="odd", phase="backward")
    assert "The loss scale has fallen" in outcome.text


@scenarios.add("scale_by_hand(4, lambda turn: turn == 2, scale=256.0, checks=False)")
def test_a_nan_whose_update_is_not_skipped_stops(outcome):
    assert_fields(outcome.stop, culprit="odd", phase="backward", step=2)


@scenarios.add("""
    class Own(torch.amp.GradScaler):
        def scale(self, loss):
            self._scale is not None or self._lazy_init_scale_growth_tracker(loss.device)
            return loss * self._scale

    model = chain(fc=nn.Linear(4, 4))
    optimizer, scaler = sgd(model), Own(x.device.type)
    for step in range(3):
        optimizer.zero_grad()
        scaler.scale(spoil_gradient(model(x), 0, step == 1, INF).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
""")
def test_a_subclass_of_the_scaler_is_followed(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    def forward(m, x, bad):
        x = m.odd(x, bad)
        if bad:
            other = threading.Thread(target=m, args=(torch.ones(4), False))
            other.start()
            other.join()
        return m.fc(x)

    caller(forward, odd=Block(lambda m, x, bad: spoil(x, 0, bad)))(x, True)
""")
def test_a_nan_stops_once_although_another_thread_has_advanced_the_step(outcome):
    assert [stop["culprit"] for stop in outcome.stops] == ["odd"]


@scenarios.add("""
    def forward(m, x):
        m.last = x * m.table
        return m.last * 1

    model = Block(forward, last=None, table=torch.ones(4))
    model(x)
    model.table[1] = NAN
    model(x)
""")
def test_an_attribute_is_the_source_unless_the_call_has_written_it(outcome):
    assert_fields(outcome.stop, source="Block.table:attr", step=1)


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4))
    optimizer = sgd(model, momentum=0.9)
    optimizer.state[model.fc.bias]["momentum_buffer"] = spoil(torch.zeros(4), 1)
    train(model, optimizer)
""")
def test_state_that_an_optimizer_starts_with_is_the_source(outcome):
    assert_fields(outcome.stop, probe="fc.bias:param", source="fc.bias:state.momentum_buffer")


@scenarios.add("""
    def forward(m, x):
        m.balance = spoil_gradient(x, 3).mean()
        return x * 2

    model = chain(fc=nn.Linear(4, 4), router=Block(forward))
    train(model, loss=lambda y: y.sum() + model.router.balance)
""")
def test_the_backward_of_a_loss_in_an_attribute_is_its_modules(outcome):
    assert "router" in outcome.text.splitlines()[2]


@scenarios.add("""
    sys.setrecursionlimit(1000)
    Block(lambda m, x, depth: m(x, depth - 1) if depth else x)(x, 235)
    assert sys.getrecursionlimit() == 1000
""")
def test_the_hooks_take_none_of_the_programs_recursion_limit(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    def rotate(x):
        return spoil(x, 1)

    def as_module(function, inner=None):
        class Func(nn.Module):
            def forward(self, *args):
                return inner(*args) if inner else function(*args)

        return Func()

    wrapped = as_module(rotate, as_module(rotate))
    chain(attention=caller(lambda m, x: wrapped(x)))(x)
""")
def test_a_module_that_wraps_a_function_is_located_there(outcome):
    assert_fields(outcome.stop, culprit="attention.rotate")
    assert "attention.rotate (rotate, test_a_module_that_wraps_a_function_is_located_there.py:2)" in outcome.text
    assert "wrapped(x)" in outcome.stop["stack"][0]["code"]


@scenarios.add("""
    model = Block(lambda m, x: (m.cache[step].copy_(spoil(x[0], 1, step == 2)), x)[1], cache=torch.zeros(4, 4))
    for step in range(4):
        model(x)
""")
def test_a_cache_in_an_attribute_that_turns_bad(outcome):
    assert_fields(outcome.stop, probe="Block.cache:attr", step=2, first_index=9)
