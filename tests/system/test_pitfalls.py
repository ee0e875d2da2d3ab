"""Healthy programs that hold NaN or Inf, and faults that a simple hook would miss or pin on the wrong module."""

import pytest

from harness import assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
def around(middle):
    return chain(stem=nn.Linear(4, 4), middle=middle, head=nn.Linear(4, 2))


def train_scaled(model, steps, optimizer=None, loss=torch.sum, clip=False):
    global step
    optimizer, scaler = optimizer or sgd(model), torch.amp.GradScaler("cpu")
    for step in range(steps):
        optimizer.zero_grad()
        scaler.scale(loss(model(torch.randn(3, 4)))).backward()
        if clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


def attention(masked_columns):
    def mask(m, x):
        return x.masked_fill(torch.arange(4) < masked_columns(), -INF)

    return around(chain(mask=Block(mask), softmax=nn.Softmax(-1)))
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "break nonfinite", "log *:out")


def assert_gap(result, reason, probe):
    assert probe in result.not_covered[reason]["names"]


@scenarios.add("train(attention(lambda: 2))")
def test_masked_logits_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("train(attention(lambda: 4 if step == 2 else 2))")
def test_a_mask_is_a_suspect_when_a_nan_follows(outcome):
    assert_fields(outcome.stop, culprit="middle.softmax", step=2, phase="forward", first_index=0, bad_count=12)
    assert "Suspect: middle.mask:out has 12 -Inf" in outcome.text


@scenarios.add("train(around(Block(lambda m, x: spoil(spoil(x, 1, step == 1, -INF), 6, step == 1))))")
def test_the_first_index_passes_over_a_mask(outcome):
    assert_fields(outcome.stop, culprit="middle", first_index=6, bad_count=1)


@scenarios.add("""
    layer = nn.TransformerEncoderLayer(4, 2, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    train(around(Block(lambda m, x: m.layer(x, src_mask=mask), layer=layer)))
""")
def test_a_causal_mask_is_no_stop_and_out_proj_is_not_covered(outcome, scenario_run):
    outcome.assert_healthy()
    assert_gap(scenario_run, "never-called", "middle.layer.self_attn.out_proj")


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 0, step in (0, 1, 5), INF)))
    assert train_scaled(model, 8, clip=True) == 2**13
""")
def test_overflows_that_the_scaler_skips_are_no_stop(outcome, scenario_run):
    outcome.assert_healthy()
    assert any("loss scaler" in note for note in scenario_run.report["notes"])


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 0, step in (0, 3), INF)))
    assert train_scaled(model, 5, torch.optim.Adam(model.parameters(), fused=True)) == 2**14
""")
def test_overflows_that_a_fused_optimizer_skips_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model = around(nn.ReLU())
    forward = torch.autocast("cpu", torch.float16)(lambda m, x: m.model(x))
    assert train_scaled(Block(forward, model=model), 10) < 2**16
""")
def test_real_half_precision_overflows_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("train_scaled(around(Block(lambda m, x: spoil_gradient(x, 5, step < 19))), 22)")
def test_19_skipped_updates_in_a_row_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("train_scaled(around(Block(lambda m, x: spoil_gradient(x, 5))), 30)")
def test_20_skipped_updates_in_a_row_stop(outcome):
    assert_fields(outcome.stop, culprit="middle", step=19, phase="backward", first_index=5)
    assert "20 updates in a row" in outcome.text


@scenarios.add("""
    middle = Block(lambda m, x: spoil(spoil_gradient(x, 0, step == 1, INF), 9, step == 2, INF))
    train_scaled(around(middle), 4)
""")
def test_a_forward_overflow_stops_under_a_scaler(outcome):
    assert_fields(outcome.stop, culprit="middle", step=2, phase="forward", first_index=9)


@scenarios.add("train_scaled(around(nn.Tanh()), 4, loss=lambda y: spoil(y, 1, step == 2).square().sum())")
def test_a_scaler_does_not_excuse_a_bad_loss(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=2)


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 0, batch == 0, INF)))
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    for batch in range(2):
        scaler.scale(model(spoil(torch.ones(3, 4), 7, batch == 1)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
""")
def test_a_provisional_overflow_does_not_hide_a_later_fault(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=0, phase="forward", call=1, first_index=7)


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 5, step == 1)))
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu", enabled=False)
    for step in range(3):
        scaler.scale(model(torch.ones(3, 4)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
""")
def test_a_disabled_scaler_excuses_nothing(outcome):
    assert_fields(outcome.stop, culprit="middle", step=1, phase="backward", first_index=5)


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 5, step == 1)))
    optimizer, scaler = sgd(model.head), torch.amp.GradScaler("cpu")
    for step in range(3):
        scaler.scale(model(torch.ones(3, 4)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
""")
def test_an_overflow_that_the_scaler_lets_through_stops(outcome):
    assert_fields(outcome.stop, culprit="middle", step=1, phase="backward", first_index=5)


@scenarios.add("""
    model = around(nn.Tanh())
    model.middle.register_buffer("unused", torch.tensor([NAN, INF, -INF]))
    train(model)
""")
def test_a_buffer_of_garbage_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model = around(Block(lambda m, x: x + m.table if step == 2 else x * 1))
    model.middle.register_buffer("table", torch.tensor([0, NAN, 0, 0]))
    train(model)
""")
def test_a_bad_buffer_is_a_suspect_once_it_is_used(outcome):
    assert_fields(outcome.stop, culprit="middle", step=2, first_index=1, bad_count=3)
    assert "Suspect: middle.table:buffer has 1 NaN" in outcome.text


@scenarios.add("train(around(Block(lambda m, x: spoil(spoil(x.repeat(2, 1), 9), 21))))")
def test_a_stop_shows_which_rows_are_bad(outcome):
    assert "only in rows 2, 5" in outcome.text


@scenarios.add("""
    def overwrite(m, x):
        return m.bad(x).nan_to_num_()

    train(around(Block(overwrite, bad=Block(lambda m, x: spoil(x, 2, step == 1)))))
""")
def test_an_output_is_scanned_before_it_is_overwritten(outcome):
    assert_fields(outcome.stop, culprit="middle.bad", step=1, first_index=2)


@scenarios.add("chain(fc=nn.Linear(4, 4), flip=Block(lambda m, x: spoil(spoil(x, 3), 9).t()))(torch.ones(3, 4))")
def test_indices_are_logical_in_a_transposed_tensor(outcome):
    assert_fields(outcome.stop, shape=[4, 3], first_index=5, bad_count=2)


@scenarios.add("""
    last = Block(lambda m, x: spoil(spoil(x, 19), 20).contiguous(memory_format=torch.channels_last))
    chain(conv=nn.Conv2d(1, 3, 1), last=last)(torch.ones(2, 1, 4, 5))
""")
def test_indices_are_logical_in_a_channels_last_tensor(outcome):
    assert_fields(outcome.stop, shape=[2, 3, 4, 5], first_index=19, bad_count=2)


@scenarios.add("train(around(Block(lambda m, x: torch.stack([x, torch.full_like(x, NAN)], -1)[..., 0])))")
def test_nan_between_the_elements_of_a_view_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    scale = nn.Parameter(torch.ones(4))
    model = around(Block(lambda m, x: x * spoil_gradient(m.scale, 2, step == 2, 1e30), scale=scale))
    train(model, torch.optim.Adam(model.parameters()))
""")
def test_optimizer_state_goes_bad_first(outcome):
    expected = {"culprit": "middle", "step": 2, "phase": "optimizer", "call": 0, "first_index": 2}
    assert_fields(outcome.stop, probe="middle.scale:state.exp_avg_sq", **expected)


@scenarios.add("train(around(nn.ReLU(inplace=True)), batch=lambda: torch.randn(2, 3, 4))")
def test_an_in_place_relu_is_unharmed(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    bad = Block(lambda m, x: spoil_gradient(x, 7, step == 1))
    train(around(chain(relu=nn.ReLU(inplace=True), bad=bad, again=nn.ReLU(inplace=True))))
""")
def test_a_bad_gradient_between_in_place_relus(outcome):
    assert_fields(outcome.stop, culprit="middle.bad", step=1, phase="backward", first_index=7)


RESIDUAL = """
    good, bad = nn.Linear(4, 4), Block(lambda m, x: spoil_gradient(x, 10, step == 2))
    train(around(Block(lambda m, x: {}, good=good, bad=bad)))
"""


@scenarios.add(RESIDUAL.format("x + m.good(x) + m.bad(x)"))
def test_the_later_branch_of_a_residual_block(outcome):
    assert_fields(outcome.stop, culprit="middle.bad", probe="middle.bad:grad_in", step=2, first_index=10)


@scenarios.add(RESIDUAL.format("x + m.bad(x) + m.good(x)"))
def test_the_earlier_branch_of_a_residual_block(outcome):
    assert_fields(outcome.stop, culprit="middle.bad", probe="middle.bad:grad_in", step=2, first_index=10)


@scenarios.add(RESIDUAL.format("spoil_gradient(x, 10, step == 2) + m.good(x)"))
def test_the_skip_connection_of_a_residual_block(outcome):
    assert_fields(outcome.stop, culprit="middle", probe="middle:grad_in", step=2, first_index=10)


@scenarios.add("""
    half = Block(lambda m, x: (x * 2)[:, :2])
    train(around(Block(lambda m, x: m.half_view(x).relu_().repeat(1, 2), half_view=half)))
""")
def test_a_hook_lost_to_an_in_place_op_on_a_view_is_counted(outcome, scenario_run):
    outcome.assert_healthy()
    assert_gap(scenario_run, "hook-lost", "middle.half_view:grad_out")


RECOMPUTES = """
    calls = iter(range(100))
    flaky = Block(lambda m, x: spoil(x, 3, next(calls) == 5))
    block = chain(fc=nn.Linear(4, 4), flaky=flaky, act=nn.Tanh())
    train(around(Block(lambda m, x: checkpoint(m.block, x, use_reentrant={}), block=block)))
"""


@scenarios.add(RECOMPUTES.format(False))
def test_a_fault_in_a_recomputation(outcome):
    assert_fields(outcome.stop, culprit="middle.block.flaky", step=2, phase="backward", call=1, first_index=3)


@scenarios.add(RECOMPUTES.format(True))
def test_a_fault_in_a_reentrant_recomputation(outcome):
    assert_fields(outcome.stop, culprit="middle.block.flaky", step=2, phase="backward", call=1, first_index=3)


@scenarios.add("""
    block = chain(fc=nn.Linear(4, 4), act=nn.Tanh())
    model = around(Block(lambda m, x: checkpoint(m.block, x, use_reentrant=False), block=block))
    train(model, batch=lambda: spoil(torch.randn(3, 4), 1, step == 3))
""")
def test_the_module_stack_survives_recomputations_that_end_early(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=3, phase="forward", call=0)


@scenarios.add("""
    model = Block(lambda m, x: m.odd(x), odd=nn.Identity(), fc=nn.Linear(1, 1))
    model(torch.ones(2))
    model(torch.empty(2, device="meta"))
    model(torch.eye(2).to_sparse())
    model(torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]))
    model(torch.quantize_per_tensor(torch.ones(2), 1.0, 0, torch.qint8))
""")
def test_what_cannot_be_scanned_is_counted(outcome, scenario_run):
    outcome.assert_healthy()
    for reason in "meta", "sparse", "nested", "dtype":
        assert_gap(scenario_run, reason, "odd:out")


@scenarios.add("""
    model = chain(table=nn.Embedding(10, 4, sparse=True))
    train(model, torch.optim.SparseAdam(model.parameters()), batch=lambda: torch.tensor([1, 2]))
""")
def test_a_sparse_gradient_is_counted(outcome, scenario_run):
    outcome.assert_healthy()
    assert_gap(scenario_run, "sparse", "table.weight:grad")


@scenarios.add("""
    model = chain(fc=nn.LazyLinear(4), norm=nn.LazyBatchNorm1d())
    model.fc.add_module("spare", nn.LazyLinear(4))
    train(model)
""")
def test_lazy_modules_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    observer = torch.ao.quantization.MinMaxObserver()
    train(around(Block(lambda m, x: x * 2, observer=observer)))
""")
def test_an_observer_that_starts_at_infinity_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    generator = around(nn.Tanh())
    critic = chain(fc=nn.Linear(2, 1), bad=Block(lambda m, x: spoil_gradient(x, 0, step in (1, 2), INF)))
    players = [(sgd(model), torch.amp.GradScaler("cpu")) for model in (critic, generator)]
    for step in range(4):
        for optimizer, scaler in players:
            optimizer.zero_grad()
            scaler.scale(critic(generator(torch.randn(3, 4))).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
    assert all(parameter.isfinite().all() for model in (critic, generator) for parameter in model.parameters())
""")
def test_overflows_of_two_models_with_a_scaler_each_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 0, step == 1, INF)))
    optimizers, scaler = [sgd(model.head), sgd(model.stem)], torch.amp.GradScaler("cpu")
    for step in range(3):
        model.zero_grad()
        scaler.scale(model(torch.randn(3, 4)).sum()).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
""")
def test_an_overflow_that_skips_one_of_two_optimizers_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 0, step == 1, INF)))
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    for step in range(3):
        optimizer.zero_grad()
        for _ in range(2):
            scaler.scale(model(torch.randn(3, 4)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
""")
def test_an_overflow_in_accumulated_batches_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model = around(Block(lambda m, x: spoil_gradient(x, 0, True, INF)))
    torch.amp.GradScaler("cpu").scale(model(torch.randn(3, 4)).sum()).backward()
    sgd(model).step()
""")
def test_an_update_behind_the_back_of_the_scaler_stops(outcome):
    assert_fields(outcome.stop, reason="nonfinite", step=0)


@scenarios.add("""
    model = chain(fc=nn.Linear(4, 4), mask=Block(lambda m, x: spoil(x, 1, by=-INF)), log=nn.LogSoftmax(-1))
    train(model, loss=lambda y: nn.NLLLoss()(y, torch.tensor([0, 1, 2])))
""")
def test_masked_log_probabilities_are_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    bias = nn.Parameter(torch.tensor([0, -INF, 0, 0]))
    model = around(Block(lambda m, x: (x + m.bias).softmax(-1), bias=bias))
    train(model, torch.optim.AdamW(model.parameters()))
""")
def test_a_mask_in_a_parameter_is_no_stop(outcome):
    outcome.assert_healthy()


@scenarios.add("""
    model = around(Block(lambda m, x: m.mask(x).softmax(-1), mask=Block(lambda m, x: spoil(x, 1, by=-INF))))
    train(model, loss=lambda y: y.sum() + (-INF if step == 2 else 0))
""")
def test_a_loss_of_negative_infinity_stops(outcome):
    assert_fields(outcome.stop, culprit="<script>", step=2)
