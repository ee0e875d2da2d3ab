"""NaN in the code outside modules: what gets out is a stop, and what is masked or meant is not."""

import textwrap

import pytest

from harness import PRELUDE, assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
import math
import pickle

import numpy as np
import torch.nn.functional as F

model = chain(fc=nn.Linear(4, 3))
x, y = torch.randn(5, 4), torch.randn(5, 3)


def computed():
    return y * 0 / 0


def with_gaps():
    values = np.ones((5, 3), dtype=np.float32)
    values[1, 2] = np.nan
    return values


def loaded_with_gaps():
    return torch.from_numpy(with_gaps()).to(x.device)
""")


@pytest.fixture(scope="module")
def scenario_run(module_work):
    return scenarios.run(module_work, "break nonfinite", "log *:out")


def escapes(name, source, probe):
    def test(outcome):
        assert_fields(outcome.stop, reason="nonfinite", culprit="<script>", probe=probe, source=None)
        assert outcome.stop["op"]["code"] == "return y * 0 / 0"

    test.__name__ = f"test_a_computed_nan_gets_out_{name}"
    globals()[test.__name__] = scenarios.add(source)(test)


escapes("as_a_number", "computed().mean().item()", "<script>:out.item")
escapes("by_float", "math.isnan(computed().sum())", "<script>:out.float")
escapes("as_a_list", "computed()[1].tolist()", "<script>:out.tolist")
escapes("by_print", "print({'result': computed()})", "<script>:out.repr")
escapes("by_a_format", "print(f'{computed().sum():.3f}')", "<script>:out.format")
escapes("to_numpy", "computed().t().contiguous().cpu().numpy()", "<script>:out.numpy")
escapes("to_an_array", "np.asarray(computed().cpu())", "<script>:out.array")
escapes("by_argmax", "computed().argmax(-1)", "<script>:out.argmax")
escapes("by_the_indices_of_max", "torch.max(computed(), 1)", "<script>:out.max")
escapes("by_a_cast", "(computed() * 255).to(torch.uint8)", "<script>:out.to")
escapes("to_a_checkpoint", "torch.save({'a': [computed()]}, 'a.pt')", "<script>:out.save")
escapes("to_a_pickle", "pickle.dumps(computed())", "<script>:out.save")
escapes(
    "to_safetensors",
    "from safetensors.torch import save_file; save_file({'a': computed()}, 'a.safetensors')",
    "<script>:out.save",
)
escapes("into_a_weight", "model(x); model.fc.bias.data.copy_(computed()[0])", "<script>:out.copy")
escapes("as_a_weight", "model.fc.bias.data = computed()[0]", "<script>:out.set")
escapes(
    "into_an_average",
    "torch._foreach_lerp_([copy.deepcopy(model).fc.bias.requires_grad_(False)], [computed()[0]], 0.1)",
    "<script>:out.foreach_lerp",
)
escapes(
    "through_a_table", "table = torch.zeros(9, 3); table[2] = computed()[0]; table.sum().item()", "<script>:out.item"
)
escapes("through_new_memory", "torch.neg(computed(), out=torch.empty(5, 3)).sum().item()", "<script>:out.item")
escapes(
    "after_gaps_were_filled",
    "y = loaded_with_gaps().nan_to_num(); computed().argmax()",
    "<script>:out.argmax",
)
escapes("into_a_module", "chain(act=nn.Tanh())(computed())", "Sequential:in")
escapes("as_a_loss_that_is_dropped", "if not torch.isfinite(F.mse_loss(computed(), y)): pass", "<script>:out.isfinite")
escapes(
    "in_a_thread",
    "thread = threading.Thread(target=lambda: computed().tolist()); thread.start(); thread.join()",
    "<script>:out.tolist",
)
escapes(
    "under_a_default_device", "torch.set_default_device('cpu'); model(x); computed().tolist()", "<script>:out.tolist"
)


def is_healthy(name, source):
    def test(outcome):
        outcome.assert_healthy()

    test.__name__ = f"test_no_stop_for_{name}"
    globals()[test.__name__] = scenarios.add("model(x)\n" + textwrap.dedent(source))(test)


is_healthy("a_nan_that_is_masked", "print(torch.where(y > 100, computed(), y), computed().nan_to_num().argmax())")
is_healthy("a_nan_that_is_masked_in_place", "z = computed(); z[z.isnan()] = 0; print(z, z.cpu().numpy())")
is_healthy("a_nan_that_is_looked_for", "z = computed(); print(z.isnan().any().item(), z.nanmean(0).shape, z[z == z])")
is_healthy("a_metric_that_is_tested", "r = computed().sum(); print(0.0 if r.isnan() else r.item())")
is_healthy("a_placeholder", "z = torch.full((3,), NAN); z[0] = 1; print(z, z.mean().item(), torch.tensor(NAN) + 1)")
is_healthy(
    "a_masked_picture", "print(computed().masked_fill(y == y, NAN).cpu().numpy(), torch.where(y > 0, y, NAN).tolist())"
)
is_healthy("gaps_in_data", "z = loaded_with_gaps(); z.sub_(1); print(z * 2, torch.tensor(with_gaps()))")
is_healthy("gaps_in_an_old_constructor", "print(torch.FloatTensor(with_gaps()).tolist())")
is_healthy("gaps_in_a_file", "torch.save(torch.tensor([NAN]), 'gaps.pt'); print(torch.load('gaps.pt') * 2)")
is_healthy("an_infinity", "print((y / 0).max().item(), y.abs().mul(0).log())")
is_healthy("masked_logits", "print(y.masked_fill(y < 0, -INF).argmax(-1), (y / 0).argmax(), (y / 0).cpu().numpy())")
is_healthy(
    "what_new_memory_holds", "torch.use_deterministic_algorithms(True); print(torch.empty(3), torch.empty(3) * 2)"
)
is_healthy(
    "gaps_that_a_model_fills",
    "chain(fill=Block(lambda m, x: x.nan_to_num()), fc=nn.Linear(3, 1))(loaded_with_gaps())",
)
is_healthy(
    "labels_that_a_model_masks",
    "Block(lambda m, x, t: (x - t)[t == t].sum())(y, loaded_with_gaps())",
)
is_healthy(
    "a_dry_run_on_new_memory",
    "torch.use_deterministic_algorithms(True); model(torch.empty(2, 4).double().float()).sum().backward()",
)
is_healthy(
    "a_warm_up_with_gradients_of_new_memory",
    """
    torch.use_deterministic_algorithms(True)
    out = model(x.requires_grad_())
    torch.autograd.grad([out], [x, *model.parameters()], [torch.empty_like(out)])
    """,
)
is_healthy(
    "the_norm_of_gradients_that_a_scaler_throws_away",
    """
    optimizer, scaler, norms = sgd(model), torch.amp.GradScaler(x.device.type), []
    for step in range(6):
        optimizer.zero_grad()
        scaler.scale(spoil_gradient(model(x), 0, step == 1).sum()).backward()
        scaler.unscale_(optimizer)
        print(sum(p.grad.square().sum() for p in model.parameters()).item())
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1))
        scaler.step(optimizer)
        scaler.update()
    print(torch.stack(norms).mean().item())
    """,
)


@scenarios.add("""
    torch.use_deterministic_algorithms(True)
    batch = torch.empty(5, 4)
    batch.numpy()[:] = 0
    Block(lambda m, x: x / x)(batch)
""")
def test_new_memory_that_numpy_has_filled_is_no_dry_run(outcome):
    assert_fields(outcome.stop, probe="Block:out")


@scenarios.add("F.mse_loss(y, loaded_with_gaps()).item()")
def test_a_gap_in_the_data_that_spoils_a_loss_stops(outcome):
    assert outcome.stop["op"]["name"] == "mse_loss"


@scenarios.add("model(loaded_with_gaps().repeat(1, 2)[:, :4])")
def test_a_gap_in_the_data_that_spreads_in_a_model_stops_at_its_input(outcome):
    assert_fields(outcome.stop, probe=":in", culprit="<script>", first_index=6)


@scenarios.add("""
    ratio = y / 0
    scaled = ratio * 2
    scaled.mean().item()
""")
def test_the_line_of_an_infinity_is_given_for_the_nan_that_comes_of_it(outcome):
    assert outcome.stop["op"]["code"] == "ratio = y / 0"


@scenarios.add("""
    def forward(m, x):
        m.balance = (x * 0 / 0).mean()
        return x

    block = Block(forward)
    block(x)
    block.balance.item()
""")
def test_a_nan_that_a_module_keeps_in_an_attribute_gets_out(outcome):
    assert_fields(outcome.stop, probe="<script>:out.item")


@scenarios.add("torch.compile(lambda z: z * 0 / 0, backend='eager')(y).sum().item()")
def test_a_nan_from_a_compiled_function_gets_out(outcome):
    assert_fields(outcome.stop, probe="<script>:out.item")


@scenarios.add("w = torch.zeros(3, requires_grad=True); w.square().sum().sqrt().backward(); print(w.grad)")
def test_the_gradient_of_a_bare_tensor_gets_out(outcome):
    assert_fields(outcome.stop, probe="<script>:out.repr")


@scenarios.add("""
    w = torch.zeros(3, requires_grad=True)
    w.square().sum().sqrt().backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
""")
def test_a_bare_tensor_that_is_trained_by_hand_is_a_weight(outcome):
    assert outcome.stop["probe"] in ("<script>:out.isub", "<script>:out.sub")


@scenarios.add("print(torch.vmap(lambda row: row / row.sum())(torch.zeros(2, 3)))")
def test_a_nan_from_a_function_transform_gets_out(outcome):
    assert_fields(outcome.stop, probe="<script>:out.repr")


VALIDATES = """
    model = nn.Linear(4, 3)
    for batch in range(3):
        labels = torch.full((2,), -100 if batch else 1)
        loss = nn.functional.cross_entropy(model(torch.ones(2, 4)), labels)
        print(loss.item())
    print("done")
"""


def test_a_nan_that_is_only_printed_fails_the_run_once_and_ends_nothing(work):
    work.write(PRELUDE, VALIDATES)
    result = work.run()
    assert [stop["step"] for stop in result.expect("stopped").stops] == [1]
    assert result.stdout.split()[1:] == ["nan", "nan", "done"]
    assert work.run("ignore <script>").expect("clean")


def test_a_program_with_no_module_is_covered_for_nan_alone(work):
    work.write(PRELUDE, "print((torch.ones(2) * float(sys.argv[1])).log().sum().item())")
    assert work.run(args=["1"]).expect("clean").report["coverage"]["operations"] >= 4
    assert work.run(args=["-1"]).stop["op"]["name"] == "log"
    work.run("check * absmax < 1", args=["1"]).expect("inconclusive")


def test_following_the_script_changes_no_fast_path_no_compilation_and_no_argument(work):
    work.write(
        PRELUDE,
        """
        import warnings
        from torch._dynamo.testing import CompileCounter

        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
        padding = torch.tensor([[False, False, True]])
        with torch.no_grad():
            print(encoder.forward(torch.randn(1, 3, 8), src_key_padding_mask=padding).tolist())
        print(torch.jit.script(encoder.layers[0])(torch.ones(1, 3, 8)).tolist())

        def compiled(x):
            return nn.Sequential(nn.ReLU())(x) + torch._C._len_torch_function_stack()

        counter = CompileCounter()
        for _ in range(2):
            print(torch.compile(compiled, backend=counter, fullgraph=True)(torch.ones(1)), counter.frame_count)
        with warnings.catch_warnings(record=True) as caught:
            torch.ones(1).std()
        print([(warning.filename, warning.lineno) for warning in caught])
        print(nn.functional.l1_loss(torch.ones(2), torch.tensor([0.0, 3]), weight=torch.tensor([1.0, 9])))
        print(torch.ones(1).__add__("text"), torch.ones(1) == None, 2 - torch.ones(1))
        """,
    )
    assert work.run().expect("clean").stdout == work.python().stdout
