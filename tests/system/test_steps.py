"""How steps and calls are counted."""

import pytest

from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
model = chain(fc=nn.Linear(4, 4))
x = torch.randn(3, 4)
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "log *")


def once_in_each(steps):
    return [(step, 0) for step in range(steps)]


@scenarios.add("train(model, sgd(model, momentum=0.9), steps=3)")
def test_an_update_belongs_to_the_step_that_it_ends(outcome):
    for probe in "fc:out", "fc:grad_out", "fc.bias:grad", "fc.bias:param", "fc.bias:state.momentum_buffer":
        assert outcome.moments(probe) == once_in_each(3), probe


@scenarios.add("""
    optimizer = sgd(model)
    for batch in range(6):
        model(x).sum().backward()
        if batch % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()
""")
def test_gradient_accumulation_makes_calls_not_steps(outcome):
    calls = [(step, call) for step in range(2) for call in range(3)]
    assert outcome.moments("fc:out") == outcome.moments("fc:grad_out") == calls
    assert outcome.moments("fc.bias:grad") == once_in_each(2)
    assert all(line.stats.startswith("min 9, max 9") for line in outcome.log if line.probe == "fc.bias:grad")


@scenarios.add("""
    with torch.inference_mode():
        for _ in range(3):
            model(x)
""")
def test_without_an_optimizer_the_outermost_module_counts(outcome):
    assert outcome.moments("fc:out") == outcome.moments(":out") == once_in_each(3)


@scenarios.add("""
    decoder = chain(fc=nn.Linear(4, 4))
    for _ in range(3):
        decoder(model(x))
""")
def test_two_models_in_one_loop_count_one_step(outcome):
    assert outcome.moments("fc:out") == outcome.moments("Sequential.fc:out") == once_in_each(3)


@scenarios.add("""
    for _ in range(3):
        nn.Softmax(-1)(model(x))
""")
def test_a_throwaway_module_adds_no_step(outcome):
    assert outcome.moments("fc:out") == outcome.moments("Softmax:out") == once_in_each(3)


@scenarios.add("""
    optimizer = sgd(model)
    for _ in range(2):
        model(x).sum().backward()
        optimizer.step()
        with torch.no_grad():
            model(x), model(x)
""")
def test_evaluation_between_updates_adds_no_step(outcome):
    assert outcome.moments("fc:out") == [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0), (2, 1)]


@scenarios.add("""
    critic = chain(fc=nn.Linear(4, 1))
    optimizers = sgd(model), sgd(critic)
    for _ in range(3):
        critic(model(x)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
""")
def test_the_first_of_two_optimizers_ends_the_step(outcome):
    assert outcome.moments("Sequential.fc:out") == outcome.moments("fc.bias:param") == once_in_each(3)
    assert outcome.moments("Sequential.fc.bias:param") == [(1, 0), (2, 0), (3, 0)]


@scenarios.add("""
    train(model, steps=2)
    train(model, torch.optim.Adam(model.parameters()), steps=2)
""")
def test_a_new_optimizer_goes_on_from_the_current_step(outcome):
    assert outcome.moments("fc:out") == once_in_each(4)
    assert outcome.moments("fc.bias:state.exp_avg") == [(2, 0), (3, 0)]


@scenarios.add("""
    optimizer = sgd(model)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for _ in range(3):
        model(x).sum().backward()
        optimizer.step()
        schedule.step()
        optimizer.load_state_dict(optimizer.state_dict())
""")
def test_a_scheduler_and_reloaded_state_add_no_step(outcome):
    assert outcome.moments("fc:out") == outcome.moments("fc.bias:param") == once_in_each(3)


@scenarios.add("""
    class Logged(torch.optim.AdamW):
        def step(self):
            super().step()

    torch.optim.AdamW(nn.Linear(1, 1).parameters())
    train(model, Logged(model.parameters()), steps=3)
""")
def test_a_subclass_that_calls_its_parent_counts_once(outcome):
    assert outcome.moments("fc:out") == outcome.moments("fc.bias:param") == once_in_each(3)


@scenarios.add("""
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2, lr=0.01)

    def closure():
        optimizer.zero_grad()
        loss = model(x).square().sum()
        loss.backward()
        return loss

    for _ in range(2):
        optimizer.step(closure)
""")
def test_a_closure_makes_calls_of_the_same_step(outcome):
    assert outcome.moments("fc:out") == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert outcome.moments("fc.bias:param") == once_in_each(2)


SKIPS_AN_UPDATE = """
    optimizer = torch.optim.Adam(model.parameters(), fused={})
    scaler = torch.amp.GradScaler("cpu")
    for step in range(4):
        optimizer.zero_grad()
        scaler.scale(spoil_gradient(model(x), 0, step == 1, INF).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**15
"""


@scenarios.add(SKIPS_AN_UPDATE.format(False))
def test_an_update_that_the_scaler_skips_counts_once(outcome):
    assert outcome.moments("fc:out") == outcome.moments("fc.bias:param") == once_in_each(4)


@scenarios.add(SKIPS_AN_UPDATE.format(True))
def test_a_fused_update_that_the_scaler_skips_counts_once(outcome):
    assert outcome.moments("fc:out") == outcome.moments("fc.bias:param") == once_in_each(4)


CHECKPOINTS = """
    block = chain(fc=nn.Linear(4, 4), act=nn.Tanh())
    forward = lambda m, x: checkpoint(m.block, m.stem(x), use_reentrant={})
    train(Block(forward, stem=nn.Linear(4, 4), block=block), steps=3)
"""


@scenarios.add(CHECKPOINTS.format(False))
def test_a_recomputation_is_another_call(outcome):
    assert outcome.moments("block.fc:out") == [(step, call) for step in range(3) for call in range(2)]
    assert outcome.moments("block.fc:grad_in") == outcome.moments(":out") == once_in_each(3)


@scenarios.add(CHECKPOINTS.format(True))
def test_a_reentrant_recomputation_is_another_call(outcome):
    assert outcome.moments("block.fc:out") == [(step, call) for step in range(3) for call in range(2)]
    assert outcome.moments("block.fc:grad_in") == [(0, 1), (1, 1), (2, 1)]


@scenarios.add("""
    for _ in range(3):
        checkpoint(model, x, use_reentrant=False).sum().backward()
""")
def test_recomputing_the_outermost_module_adds_no_step(outcome):
    assert outcome.moments("fc:in") == [(step, call) for step in range(3) for call in range(2)]


@scenarios.add("""
    for width in 4, 5, 4:
        try:
            model(torch.ones(width))
        except RuntimeError:
            pass
""")
def test_counting_goes_on_after_an_exception_in_a_module(outcome):
    assert outcome.moments("fc:in") == once_in_each(3)
    assert outcome.moments("fc:out") == [(0, 0), (2, 0)]


@scenarios.add("""
    model = Block(lambda m, x, depth: m(m.fc(x), depth - 1) if depth else x, fc=nn.Linear(4, 4))
    for _ in range(2):
        model(x, 2)
""")
def test_recursion_makes_calls_not_steps(outcome):
    assert outcome.moments("fc:out") == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert outcome.moments(":out")[:3] == [(0, 2), (0, 1), (0, 0)]


@scenarios.add("""
    optimizer = sgd(model)
    threads = [threading.Thread(target=lambda: [model(x).sum().backward() for _ in range(25)]) for _ in range(4)]
    sys.setswitchinterval(1e-5)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    optimizer.step()
""")
def test_threads_lose_no_call(outcome):
    for probe in "fc:in", "fc:out", "fc:grad_out":
        assert sorted(outcome.moments(probe)) == [(0, call) for call in range(100)], probe


@scenarios.add("""
    optimizer = sgd(model)
    for _ in range(3):
        model(x).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
""")
def test_a_clipped_gradient_is_seen_once(outcome):
    assert outcome.moments("fc.bias:grad") == once_in_each(3)


@scenarios.add("""
    optimizer = sgd(model)
    for _ in range(3):
        model(x)
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer.step()
""")
def test_gradients_set_by_hand_are_seen_in_every_step(outcome):
    assert outcome.moments("fc.bias:grad") == once_in_each(3)


@scenarios.add("""
    optimizers = {parameter: torch.optim.SGD([parameter], lr=0.01) for parameter in model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda parameter: optimizers[parameter].step())
    for _ in range(3):
        model(x).sum().backward()
""")
def test_an_optimizer_for_each_parameter_counts_one_step(outcome):
    assert outcome.moments("fc:out") == once_in_each(3)


@scenarios.add("""
    loss = nn.MSELoss()
    for _ in range(3):
        output = model(x)
        loss(output, x)
""")
def test_a_loss_module_adds_no_step(outcome):
    assert outcome.moments("fc:out") == outcome.moments("MSELoss:out") == once_in_each(3)


@scenarios.add("""
    for _ in range(3):
        model(x).sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.01).step()
""")
def test_a_new_optimizer_in_every_step(outcome):
    assert outcome.moments("fc:out") == once_in_each(3)


@scenarios.add("""
    class Lookahead(torch.optim.Optimizer):
        def __init__(self, inner):
            self.inner, self.param_groups, self.state = inner, inner.param_groups, inner.state

        def step(self):
            self.inner.step()

        def zero_grad(self):
            self.inner.zero_grad()

    train(model, Lookahead(sgd(model)), steps=3)
""")
def test_a_wrapper_around_an_optimizer_counts_once(outcome):
    assert outcome.moments("fc:out") == outcome.moments("fc.bias:param") == once_in_each(3)


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4), norm=nn.BatchNorm1d(4))
    optimizers = sgd(model.fc), sgd(model.norm)
    for _ in range(3):
        model(x).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
""")
def test_buffers_are_seen_once_in_a_step_with_two_optimizers(outcome):
    assert outcome.moments("norm.running_mean:buffer") == once_in_each(3)
