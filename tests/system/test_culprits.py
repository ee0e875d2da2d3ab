"""`break nonfinite` names the module, step, phase, call and element where a fault begins."""

import pytest

from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
def around(middle):
    return chain(stem=nn.Linear(4, 4), middle=middle, head=nn.Linear(4, 2))
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "break nonfinite")


def assert_stop(outcome, culprit, probe, step, phase, first_index, call=0):
    __tracebackhide__ = True
    expected = {"culprit": culprit, "probe": probe, "step": step, "phase": phase, "first_index": first_index}
    assert_fields(outcome.stop, reason="nonfinite", call=call, **expected)


@scenarios.add("train(around(Block(lambda m, x: spoil(x, 5, step == 2))))")
def test_the_producer_is_blamed_not_the_loss(outcome):
    assert_stop(outcome, "middle", "middle:out", 2, "forward", 5)
    assert_fields(outcome.stop, dtype="float32", shape=[3, 4], bad_count=1, replay=None)
    assert "first at [1, 1]" in outcome.text
    assert "the cause is in middle (Block.forward, train.py:" in outcome.text


@scenarios.add("train(around(Block(lambda m, x: spoil(x, 7, step == 1, INF))))")
def test_positive_infinity_stops(outcome):
    assert_stop(outcome, "middle", "middle:out", 1, "forward", 7)


@scenarios.add("train(around(Block(lambda m, x: m.fc(spoil(x, 3, step == 1)), fc=nn.Linear(4, 4))))")
def test_a_bad_input_to_a_child_blames_the_caller(outcome):
    assert_stop(outcome, "middle", "middle.fc:in", 1, "forward", 3)


@scenarios.add("train(Block(lambda m, x: m.fc(spoil(x, 3, step == 1)), fc=nn.Linear(4, 4)))")
def test_the_root_is_the_empty_name(outcome):
    assert_stop(outcome, "", "fc:in", 1, "forward", 3)


@scenarios.add("train(around(nn.Tanh()), batch=lambda: spoil(torch.randn(3, 4), 9, step == 3))")
def test_bad_data_blames_the_script(outcome):
    assert_stop(outcome, "<script>", ":in", 3, "forward", 9)


@scenarios.add("train(around(nn.Tanh()), loss=lambda y: spoil(y, 4, step == 2).square().mean())")
def test_a_loss_outside_every_module_blames_the_script(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=2, first_index=4)


@scenarios.add("train(around(nn.Tanh()), loss=lambda y: y.mean() + (NAN if step == 2 else 0))")
def test_a_bad_loss_with_good_gradients_is_seen(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=2)


@scenarios.add("""
    middle = Block(lambda m, x: (x, {"halt": spoil(x, 2, step == 1)}))
    train(Block(lambda m, x: m.middle(m.stem(x))[0], stem=nn.Linear(4, 4), middle=middle))
""")
def test_a_nested_output_that_nobody_uses(outcome):
    assert_stop(outcome, "middle", "middle:out.1.halt", 1, "forward", 2)


@scenarios.add("""
    add = Block(lambda m, x, bias: x + bias)
    train(around(Block(lambda m, x: m.add(x, bias=spoil(x, 1, step == 1)), add=add)))
""")
def test_a_bad_keyword_argument_blames_the_caller(outcome):
    assert_stop(outcome, "middle", "middle.add:in.bias", 1, "forward", 1)


@scenarios.add("train(around(Block(lambda m, x: spoil_gradient(x, 6, step == 2))))")
def test_a_bad_gradient_blames_the_backward_that_made_it(outcome):
    assert_stop(outcome, "middle", "middle:grad_in", 2, "backward", 6)


@scenarios.add("train(around(Block(lambda m, x: spoil_gradient(x, 6, step == 2, -INF))))")
def test_negative_infinity_in_a_gradient_stops(outcome):
    assert_stop(outcome, "middle", "middle:grad_in", 2, "backward", 6)


@scenarios.add("train(around(Block(lambda m, x: spoil_gradient(m.fc(x), 6, step == 2), fc=nn.Linear(4, 4))))")
def test_a_bad_gradient_after_a_child_blames_the_caller(outcome):
    assert_stop(outcome, "middle", "middle.fc:grad_out", 2, "backward", 6)


@scenarios.add("""
    scale = nn.Parameter(torch.ones(4))
    train(around(Block(lambda m, x: x * spoil_gradient(m.scale, 2, step == 1), scale=scale)))
""")
def test_a_bad_parameter_gradient_blames_its_user(outcome):
    assert_stop(outcome, "middle", "middle.scale:grad", 1, "backward", 2)


@scenarios.add("""
    scale = nn.Parameter(torch.ones(4))
    model = around(Block(lambda m, x: x * spoil_gradient(m.scale, 2, step == 1), scale=scale))
    optimizer = sgd(model)
    for step in range(3):
        model(torch.randn(3, 4)).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
""")
def test_clipping_does_not_spread_the_blame(outcome):
    assert_stop(outcome, "middle", "middle.scale:grad", 1, "backward", 2)


@scenarios.add("""
    norm = Block(lambda m, x: (x * 0).square().sum(-1, keepdim=True).sqrt() + x)
    train(around(Block(lambda m, x: m.norm(m.fc(x)), fc=nn.Linear(4, 4), norm=norm)))
""")
def test_the_square_root_of_zero_in_a_nested_module(outcome):
    assert_stop(outcome, "middle.norm", "middle.norm:grad_in", 0, "backward", 0)


@scenarios.add("""
    model = around(nn.Tanh())
    optimizer = sgd(model)
    for step in range(3):
        for batch in range(3):
            model(spoil(torch.randn(3, 4), 1, (step, batch) == (1, 2))).sum().backward()
        optimizer.step()
""")
def test_the_call_of_an_accumulated_batch(outcome):
    assert_stop(outcome, "<script>", ":in", 1, "forward", 1, call=2)


@scenarios.add("""
    cell = Block(lambda m, x, turn: spoil_gradient(x, 8, (step, turn) == (2, 1)))
    train(around(Block(lambda m, x: m.cell(m.cell(m.cell(x, 0), 1), 2), cell=cell)))
""")
def test_the_call_of_a_shared_module_in_backward(outcome):
    assert_fields(outcome.stop, culprit="middle.cell", step=2, phase="backward", call=1, first_index=8)


@scenarios.add("""
    class Critic(nn.Sequential):
        pass

    actor, critic = around(nn.Tanh()), Critic(nn.Linear(2, 2), Block(lambda m, x: spoil(x, 3, step == 2)))
    optimizers = sgd(actor), sgd(critic)
    for step in range(4):
        critic(actor(torch.randn(3, 4))).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
""")
def test_a_second_model(outcome):
    assert_stop(outcome, "Critic.1", "Critic.1:out", 2, "forward", 3)


@scenarios.add("""
    model = around(Block(lambda m, x: spoil(x, 10, step == 3)))
    with torch.inference_mode():
        for step in range(5):
            model(torch.randn(3, 4))
""")
def test_inference_mode(outcome):
    assert_stop(outcome, "middle", "middle:out", 3, "forward", 10)


@scenarios.add("""
    inside, done = threading.Event(), threading.Event()
    waits = Block(lambda m, x: (inside.set(), done.wait(), x)[2])
    model = Block(lambda m, x, slow: m.waits(x) if slow else m.fc(spoil(x, 2)), waits=waits, fc=nn.Linear(4, 4))
    sgd(model)

    def work(x):
        inside.wait()
        model(x, False)
        done.set()

    threading.Thread(target=work, args=[torch.ones(4)]).start()
    model(torch.ones(4), True)
""")
def test_each_thread_has_its_own_stack(outcome):
    assert_stop(outcome, "", "fc:in", 0, "forward", 2)
    assert "work" in [frame["function"] for frame in outcome.stop["stack"]]


@scenarios.add("""
    class Reckless(torch.optim.Optimizer):
        def step(self):
            if step == 2:
                model.head.weight.data[1, 2] = INF

    model = around(nn.Tanh())
    train(model, Reckless(model.parameters(), {}))
""")
def test_a_bad_parameter_blames_its_owner(outcome):
    assert_stop(outcome, "head", "head.weight:param", 2, "optimizer", 6)


@scenarios.add("""
    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for step in range(3):
        spoil_gradient(weight, 3, step == 1).sum().backward()
        optimizer.step()
""")
def test_a_program_with_no_module(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=1, phase="backward", first_index=3)


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 6)))
    x = torch.randn(3, 4, requires_grad=True)
    torch.autograd.grad(model(x).sum(), x)
""")
def test_autograd_grad(outcome):
    assert_stop(outcome, "middle", "middle:grad_in", 0, "backward", 6)


@scenarios.add("""
    middle = nn.Linear(4, 4)
    middle.register_forward_hook(lambda module, inputs, output: spoil(output, 4, step == 1))
    train(around(middle))
""")
def test_what_a_forward_hook_returns_is_the_output(outcome):
    assert_stop(outcome, "middle", "middle:out", 1, "forward", 4)


@scenarios.add("""
    def overwrite(m, x):
        x[1, 3] = NAN if step == 1 else 0
        return x

    train(around(Block(overwrite)))
""")
def test_a_module_that_spoils_its_input_in_place(outcome):
    assert_stop(outcome, "middle", "middle:out", 1, "forward", 7)


@scenarios.add("""
    model = around(Block(lambda m, x: x * (1e5 if step == 2 else 1)))
    with torch.autocast(torch.get_default_device().type, torch.float16):
        train(model, batch=lambda: torch.full((3, 4), 50.0))
""")
def test_an_overflow_under_autocast(outcome):
    assert_fields(outcome.stop, culprit="middle", step=2, phase="forward", dtype="float16")


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4), fft=Block(lambda m, x: spoil(torch.fft.fft(x), 5, step == 1, complex(0, NAN))))
    train(model, loss=lambda y: y.abs().mean())
""")
def test_the_imaginary_part_of_a_complex_tensor(outcome):
    assert_stop(outcome, "fft", "fft:out", 1, "forward", 5)
    assert outcome.stop["dtype"] == "complex64"


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4), wide=Block(lambda m, x: spoil(x.repeat(500_000, 1), 5_999_999)))
    torch.set_num_threads(2)
    model(torch.ones(3, 4))
""")
def test_the_last_element_of_a_large_tensor(outcome):
    assert_stop(outcome, "wide", "wide:out", 0, "forward", 5_999_999)


@scenarios.add("""
    scale = nn.Parameter(torch.ones(4))
    model = around(Block(lambda m, x: x * spoil_gradient(m.scale, 2, step == 1), scale=scale))
    optimizer = sgd(model)
    for step in range(3):
        model(torch.randn(3, 4)).sum().backward()
        norm = nn.utils.get_total_norm([parameter.grad for parameter in model.parameters()])
        nn.utils.clip_grads_with_norm_(model.parameters(), 1.0, norm)
        optimizer.step()
""")
def test_clipping_by_a_given_norm_does_not_spread_the_blame(outcome):
    assert_stop(outcome, "middle", "middle.scale:grad", 1, "backward", 2)


@scenarios.add("""
    model = around(Block(lambda m, x: (x * (step != 1)).abs().pow(1.5)))
    optimizer = sgd(model)
    for step in range(3):
        x = torch.randn(3, 4, requires_grad=True)
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        optimizer.step()
""")
def test_the_second_derivative_of_a_gradient_penalty(outcome):
    assert_fields(outcome.stop, culprit="middle", step=1, phase="backward")


@scenarios.add("""
    forward = lambda m, x: m.head(m.stem(x)) + m.bad(m.shared).sum()
    bad = Block(lambda m, weight: spoil_gradient(weight, 1, step == 1))
    train(Block(forward, stem=nn.Linear(4, 4), head=nn.Linear(4, 4), bad=bad, shared=nn.Parameter(torch.ones(4))))
""")
def test_a_parameter_passed_as_an_input(outcome):
    assert_stop(outcome, "bad", "bad:grad_in", 1, "backward", 1)


@scenarios.add("train(around(Block(lambda m, x: spoil_gradient(m.same(x), 6, step == 2), same=nn.Identity())))")
def test_a_child_that_returns_its_input_is_not_blamed(outcome):
    assert_fields(outcome.stop, culprit="middle", step=2, phase="backward", first_index=6)


@scenarios.add("""
    model = around(nn.Tanh())
    with torch.no_grad():
        model.head.bias[1] = NAN
    train(model)
""")
def test_a_parameter_that_is_bad_from_the_start(outcome):
    assert_stop(outcome, "head", "head:out", 0, "forward", 1)
    assert "Suspect: head.bias:param has 1 NaN" in outcome.text


@scenarios.add("""
    model = around(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))
    with torch.no_grad():
        model.middle.parametrizations.weight.original1[2] = 0
    train(model)
""")
def test_a_parametrization(outcome):
    assert_fields(outcome.stop, culprit="middle.parametrizations.weight.0", step=0, first_index=8)


@scenarios.add("""
    model = around(nn.Tanh())
    model.middle.register_forward_pre_hook(lambda module, inputs: spoil(inputs[0], 4, step == 1))
    train(model)
""")
def test_a_forward_pre_hook_belongs_to_its_module(outcome):
    assert_stop(outcome, "middle", "middle:out", 1, "forward", 4)


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 6, step == 2)))
    for module in model:
        module.register_full_backward_hook(lambda *gradients: None)
    train(model, batch=lambda: torch.randn(3, 4, requires_grad=True))
""")
def test_a_model_with_backward_hooks_of_its_own(outcome):
    assert_stop(outcome, "middle", "middle:grad_in", 2, "backward", 6)


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 6, step == 2)))
    optimizer = sgd(model)
    for step in range(3):
        thread = threading.Thread(target=model(torch.randn(3, 4)).sum().backward)
        thread.start()
        thread.join()
        optimizer.step()
""")
def test_backward_on_another_thread(outcome):
    assert_stop(outcome, "middle", "middle:grad_in", 2, "backward", 6)


@scenarios.add("""
    block = chain(bad=Block(lambda m, x: spoil_gradient(x, 6, step == 2)), act=nn.Tanh())
    train(around(Block(lambda m, x: checkpoint(m.block, x, use_reentrant=True), block=block)))
""")
def test_a_bad_gradient_inside_a_reentrant_checkpoint(outcome):
    assert_stop(outcome, "middle.block.bad", "middle.block.bad:grad_in", 2, "backward", 6, call=1)


@scenarios.add("""
    def forward(m, x):
        return checkpoint(lambda x: m.act(spoil(x, 6, torch.is_grad_enabled())), x, use_reentrant=True)

    train(around(Block(forward, act=nn.Tanh())))
""")
def test_a_bad_input_in_a_recomputation_blames_the_caller(outcome):
    assert_stop(outcome, "middle", "middle.act:in", 0, "backward", 6, call=1)


@scenarios.add("""
    forward = lambda m, x: m.head(m.stem(x)) * spoil_gradient(m.head.bias, 1, step == 1)
    train(Block(forward, stem=nn.Linear(4, 4), head=nn.Linear(4, 2)))
""")
def test_a_parent_that_uses_the_parameter_of_a_child_is_blamed_for_its_gradient(outcome):
    assert_stop(outcome, "", "head.bias:grad", 1, "backward", 1)


TIED = """
    stem, head = nn.Linear(4, 4), Block(lambda m, x: x @ spoil_gradient(m.weight, 6, step == {}))
    head.weight = stem.weight
    train(chain(stem=stem, head=head))
"""


@scenarios.add(TIED.format(0))
def test_the_second_user_of_a_tied_weight_is_blamed_in_the_first_step(outcome):
    assert_stop(outcome, "head", "stem.weight:grad", 0, "backward", 6)


@scenarios.add(TIED.format(2))
def test_the_second_user_of_a_tied_weight_is_blamed_later(outcome):
    assert_stop(outcome, "head", "stem.weight:grad", 2, "backward", 6)


@scenarios.add("""
    scale = nn.Parameter(torch.ones(4))
    model = around(Block(lambda m, x: x * m.scale, scale=scale))
    train(model, loss=lambda y: y.sum() + spoil_gradient(scale, 2, step == 1).sum())
""")
def test_the_owner_of_a_bad_gradient_is_not_certain_since_the_loss_may_have_a_penalty(outcome):
    assert_fields(outcome.stop, probe="middle.scale:grad", step=1, culprit_certain=False)
    assert "or of other code that uses this parameter" in outcome.text


@scenarios.add("""
    class Lookahead(torch.optim.Optimizer):
        def step(self):
            inner.step()
            self.state[model.head.bias].update(slow=torch.ones(2), exp_avg=torch.ones(2))
            inner.state[model.head.bias]["exp_avg"][1] = INF if step == 2 else 0

    model = around(nn.Tanh())
    inner = torch.optim.Adam(model.parameters())
    train(model, Lookahead(model.parameters(), {}))
""")
def test_the_state_of_an_optimizer_that_another_wraps(outcome):
    assert_stop(outcome, "head", "head.bias:state.Adam.exp_avg", 2, "optimizer", 1)


@scenarios.add("""
    class Terse(torch.optim.Optimizer):
        def step(self):
            self.state[model.head.bias] = spoil(torch.ones(2), 1, step == 2)

    model = around(nn.Tanh())
    train(model, Terse(model.parameters(), {}))
""")
def test_state_that_is_one_tensor(outcome):
    assert_stop(outcome, "head", "head.bias:state", 2, "optimizer", 1)


@scenarios.add("""
    model = around(nn.Tanh())
    optimizer = sgd(model)
    for step in range(3):
        model.requires_grad_(True)(torch.randn(3, 4)).sum().backward()
        model.requires_grad_(False)
        optimizer.param_groups[0]["lr"] = NAN if step == 1 else 0.1
        optimizer.step()
""")
def test_a_parameter_that_is_frozen_only_after_backward(outcome):
    assert_stop(outcome, "stem", "stem.weight:param", 1, "optimizer", 0)


@scenarios.add("""
    def loss(y):
        y[..., :1] = y[..., :1].sigmoid()
        return spoil_gradient(y, 1, step == 1).sum()

    train(around(nn.Tanh()), loss=loss, batch=lambda: torch.randn(2, 3, 4))
""")
def test_an_output_view_that_is_read_and_then_written_is_not_pinned_on_its_module(outcome):
    assert "or in the script" in outcome.text
    assert_fields(outcome.stop, step=1, culprit_certain=False)


@scenarios.add("""
    two = Block(lambda m, x: (spoil_gradient(x, 6, step == 2), x * 2))
    train(around(Block(lambda m, x: m.two(x)[0] * 1, two=two)))
""")
def test_a_child_with_an_unused_output_is_seen_before_its_parent(outcome):
    assert_stop(outcome, "middle.two", "middle.two:grad_in", 2, "backward", 6)


@scenarios.add("""
    def forward(m, x):
        y = m.fc(spoil_gradient(x, 6, step == 2))
        y[..., 0] = 0
        return y

    train(around(Block(forward, fc=nn.Linear(4, 4))), batch=lambda: torch.randn(2, 3, 4))
""")
def test_an_output_view_that_its_module_has_written_to(outcome):
    assert_stop(outcome, "middle", "middle:grad_in", 2, "backward", 6)


@scenarios.add("""
    def force(m, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(spoil_gradient(m.energy(x), 6).sum(), x)[0]

    with torch.no_grad():
        around(Block(force, energy=nn.Linear(4, 4)))(torch.randn(3, 4))
""")
def test_a_module_that_differentiates_its_own_work(outcome):
    assert_stop(outcome, "middle", "middle.energy:grad_out", 0, "backward", 6)


@scenarios.add("""
    from concurrent.futures import ThreadPoolExecutor

    model = around(Block(lambda m, x: spoil_gradient(m.fc(x), 6), fc=nn.Linear(4, 4)))
    ThreadPoolExecutor().submit(model, torch.randn(3, 4)).result().sum().backward()
""")
def test_forward_on_another_thread(outcome):
    assert_stop(outcome, "middle", "middle.fc:grad_out", 0, "backward", 6)
    assert not outcome.stop["culprit_certain"]


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 6, step == 2)))
    torch._dynamo.config.compiled_autograd = True
    optimizer, backward = sgd(model), torch.compile(lambda loss: loss.backward(), backend="eager")
    for step in range(3):
        backward(model(torch.randn(3, 4)).sum())
        optimizer.step()
""")
def test_compiled_autograd_is_not_taken_for_a_module(outcome):
    assert_stop(outcome, "middle", "middle:grad_in", 2, "backward", 6)


@scenarios.add("""
    inputs = Block(lambda m, *inputs: spoil(torch.ones(4), 0))
    inputs(*(torch.tensor([1, -INF]) for _ in range(8)))
""")
def test_a_long_list_of_suspects_is_cut_short(outcome):
    assert outcome.text.count("Suspect: ") == 5
    assert "And 3 more with NaN or Inf." in outcome.text


@scenarios.add("""
    sys.setrecursionlimit(9999)

    def forward(m, x, depth):
        return m(x, depth - 1) * 1 + spoil_gradient(x, 2, depth == 200) if depth else x * 1

    Block(forward)(torch.ones(4, requires_grad=True), 400).sum().backward()
""")
def test_the_share_of_each_call_in_a_deep_recursion(outcome):
    assert_fields(outcome.stop, probe="Block:grad_in.0", call=200, first_index=2)
    assert outcome.stop["stats"]["max"] == 201
