"""Whole models on the device, and NVIDIA's own checks of the kernels."""

import sys

import pytest

import devices
from harness import ON_GPU, PRELUDE, ROOT, assert_fields
from test_cuda_kernels import LAYOUTS

pytestmark = pytest.mark.fork_server

#: Probes are slow over the simulator.
BATCH, SIDE, WIDTH = (16, 32, 128) if ON_GPU else (2, 8, 32)
SIZES = f"BATCH, SIDE, WIDTH = {BATCH, SIDE, WIDTH}"

#: `train.py MODEL WAY [FAULT]` warms up for three steps, trains for eight more and prints each loss exactly.
TRAIN = """
import contextlib

from torch.nn.attention import SDPBackend, sdpa_kernel

kind, way, fault = (*sys.argv[1:], None)[:3]
torch.backends.cudnn.deterministic = True
if kind == "attention":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(SIDE, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
        self.blocks = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.root = Root()
        self.head = nn.Linear(WIDTH, 10)

    def forward(self, x):
        with contextlib.nullcontext() if kind == "attention" else sdpa_kernel(SDPBackend.MATH):
            return self.head(self.root(self.blocks(self.embed(x.flatten(1, 2)))).mean(1))


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.ones(WIDTH))
        self.scale = 1.0

    def forward(self, x):
        return x * self.shift.sqrt() * self.scale


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(x + self.norm(self.conv(x)))


def convolutional():
    layers = nn.Conv2d(3, 32, 3, stride=2), Residual(), Residual(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(32 * (SIDE // 2 - 1) ** 2, 10)).to(memory_format=torch.channels_last)


model = (convolutional() if kind == "convolutional" else Transformer()).cuda()
optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
scaler = torch.amp.GradScaler(init_scale=2.0**24, enabled=way == "scaled")
x, target = torch.randn(BATCH, 3, SIDE, SIDE).cuda(), torch.randn(BATCH, 10).cuda()
run = model
if way == "callables":
    saved = {name: value.clone() for name, value in model.state_dict().items()}
    run = torch.cuda.make_graphed_callables(model, (x.clone(),))
    model.load_state_dict(saved)
if way == "compiled":
    # Triton's kernels do nothing over the simulator. So there, Inductor calls ATen's instead.
    with_aten = {"options": {"triton.cudagraphs": True, "fallback_by_default": True}}
    run = torch.compile(model, **(with_aten if "TCGD_SIM" in os.environ else {"mode": "reduce-overhead"}))


def differentiate():
    optimizer.zero_grad()
    with torch.autocast("cuda", enabled=way == "scaled", cache_enabled=False):
        loss = (run(x).float() - target).square().mean()
    scaler.scale(loss).backward()
    return loss.detach()


def update(loss):
    scaler.step(optimizer)
    scaler.update()
    return loss


def step():
    return update(differentiate())


if way in ("graph", "scaled"):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph, loss = capture(step if way == "graph" else differentiate, warm_up=0)
    step = lambda: (graph.replay(), loss if way == "graph" else update(loss))[1]
else:
    for _ in range(3):
        step()
for number in range(1, 9):
    x.copy_(torch.randn(x.shape))
    if fault == "nan" and number == 5:
        model.root.shift[20] = -1
    if fault == "schedule" and number == 5:
        model.root.scale = 1.001
    print(step().item().hex())
print("peak", torch.cuda.max_memory_allocated())
"""
ALL_RULES = "break nonfinite", "break graph", "watch *:grad if l2 > 1e12 * prev.l2 + 1e12", "record all.tcgd --force"


@pytest.fixture
def train(cuda):
    cuda.write(PRELUDE, devices.TOOLS, SIZES, TRAIN)
    return cuda


class TestTransformer:
    model = "transformer"

    @pytest.mark.parametrize("way", ["eager", "graph", "callables", "scaled"])
    def test_a_healthy_run_is_clean_and_unchanged(self, train, way):
        result = train.run(*ALL_RULES, args=[self.model, way]).expect("clean")
        assert result.stdout.partition("peak")[0] == train.python(self.model, way).stdout.partition("peak")[0]
        assert result.report["coverage"]["steps"] == 11
        assert way != "scaled" or any("loss scaler skipped" in note for note in result.report["notes"])

    def test_graphs_match_the_eager_recording(self, train):
        eager = train.run("record eager.tcgd", args=[self.model, "eager"]).expect("clean")
        assert eager.stdout == train.python(self.model, "eager").stdout
        for way in "graph", "callables":
            result = train.run("reference eager.tcgd", args=[self.model, way]).expect("clean")
            assert result.report["coverage"]["observations"] == eager.report["coverage"]["observations"]


class TestDefaultAttention(TestTransformer):
    model = "attention"


class TestConvolutional(TestTransformer):
    model = "convolutional"


class TestFaults:
    @pytest.mark.parametrize("way", ["eager", "graph", "callables"])
    def test_a_nan(self, train, way):
        stop = train.run(args=["transformer", way, "nan"]).stop
        assert_fields(stop, probe="root:out", step=7, culprit="root", first_index=20, value="nan")
        assert stop["bad_count"] == BATCH * 3 * SIDE
        assert stop["replay"] == {"eager": None, "graph": 5, "callables": 8}[way]

    def test_a_number_that_the_graph_has_frozen(self, train):
        train.run("record eager.tcgd --full", args=["transformer", "eager", "schedule"]).expect("clean")
        stop = train.run("reference eager.tcgd", args=["transformer", "graph", "schedule"]).stop
        assert_fields(stop, probe="root:out", step=7, replay=5, culprit="root", culprit_certain=True, first_index=0)
        assert stop["reference"]["rel_l2"] == pytest.approx(1e-3, rel=0.01)

    def test_the_operation_that_made_it(self, train):
        stop = train.run("break nonfinite", "probe --ops root", args=["transformer", "eager", "nan"]).stop
        assert stop["origin"]["op"]["name"] == "aten.sqrt.default"


class TestCompiled:
    def test_a_healthy_run_is_clean(self, train):
        result = train.run(*ALL_RULES, "run", "graph list --json", args=["convolutional", "compiled"]).expect("clean")
        assert sum(graph["probe_count"] > 0 and graph["replays"] > 5 for graph in result.answers[0]["graphs"]) == 2

    def test_a_nan(self, train):
        stop = train.run(args=["transformer", "compiled", "nan"]).stop
        assert_fields(stop, probe="root:out", step=7, culprit="root", first_index=20)
        assert stop["replay"]


class TestLlama:
    """It decodes with a static cache, a replay to each token but the first."""

    @pytest.fixture
    def decode(self, cuda):
        cuda.write((ROOT / "docs/examples/decode.py").read_text())
        return cuda

    def test_the_graph_gives_the_eager_tokens_and_is_clean(self, decode):
        tokens = decode.python("--eager").stdout
        assert len({line.split()[-1] for line in tokens.splitlines()}) > 2
        assert decode.run("record eager.tcgd", args=["--eager"]).expect("clean").stdout == tokens
        result = decode.run("break nonfinite", "break graph", "reference eager.tcgd", "run", "graph list --json")
        assert result.expect("clean").stdout.startswith(tokens)
        assert [graph["replays"] for graph in result.answers[0]["graphs"]] == [7]

    @pytest.mark.parametrize("way", [[], ["--eager"]], ids=["graph", "eager"])
    def test_a_nan_in_a_weight(self, decode, way):
        stop = decode.run(args=["--fault", *way]).stop
        layer = "model.layers.1.mlp.up_proj"
        assert_fields(stop, probe=f"{layer}:out", culprit=layer, step=5, first_index=70, replay=None if way else 4)
        assert stop["source"] == f"{layer}.weight:param"

    def test_sampling_from_a_padded_batch_is_clean_and_unchanged(self, cuda):
        """Its filters set scores to -Inf, which then get sorted."""
        program = """
            from transformers import LlamaConfig, LlamaForCausalLM

            sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
            model = LlamaForCausalLM(LlamaConfig(vocab_size=128, pad_token_id=0, **sizes)).eval().cuda().half()
            x = torch.tensor([[0, 0, 5, 6], [3, 4, 5, 9]]).cuda()
            print(model.generate(x, attention_mask=x > 0, max_new_tokens=3, do_sample=True, top_k=9, top_p=0.9))
        """
        cuda.write(PRELUDE, program)
        assert cuda.run().expect("clean").stdout == cuda.python().stdout


@pytest.mark.hardware
class TestSanitizer:
    @pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
    def test_the_kernels(self, cuda, tool):
        few = LAYOUTS.replace("for name in [", 'for name in ["bool", "bfloat16", "float32", "complex128"] or [')
        tail = "model, x = Net(), ramp(0).cuda()\nreplay(capture(model, x)[0], model.gate, x, {3: NAN})"
        cuda.write(PRELUDE, devices.TOOLS, few, tail)
        program = "compute-sanitizer", "--tool", tool, "--kernel-name", "kns=tcgd", sys.executable, "train.py"
        rules = "record all.tcgd", "break nonfinite gate:out", "watch *.rows:out[1:, ::2] if numel < 0"
        result = cuda.run(*rules, program=program, args=["cuda"], options=["--keep-going"])
        assert result.stop["replay"] == 3
        assert "SUMMARY: 0 errors" in result.stdout or "SUMMARY: 0 hazards" in result.stdout, result.stdout[:3000]
