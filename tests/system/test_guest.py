"""A program computes the same bits with and without tcgd, and a healthy one is not stopped."""

import pytest

from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

scenarios = Scenarios("""
import gc
import hashlib
import io
import warnings
import weakref


def show(*tensors):
    for tensor in tensors:
        data = tensor.detach().contiguous().flatten().view(torch.uint8).numpy()
        print(tensor.dtype, list(tensor.shape), hashlib.sha256(data).hexdigest())


def show_training(model, optimizer, forward, steps=2):
    for _ in range(steps):
        loss, output = forward()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        show(loss, output)
    show(*model.state_dict().values(), torch.get_rng_state())


def show_small_training(model, call=None):
    def forward():
        output = (call or model)(torch.randn(3, 4))
        return output.square().mean(), output

    show_training(model, torch.optim.AdamW(model.parameters()), forward)


def shorten_spans():
    if "tcgd._tracking._autograd" in sys.modules:  # that bounded queue would take thousands of steps to fill
        state = sys.modules["tcgd._tracking._autograd"].thread.state
        state.spans = type(state.spans)(maxlen=10)


model = chain(fc=nn.Linear(4, 8), act=nn.GELU(), head=nn.Linear(8, 2))
x = torch.randn(3, 4)
""")


@pytest.fixture(scope="module")
def scenario_run(module_work, bare):
    # Whether or not the bare run could download its model, this one then uses the same.
    commands = "break nonfinite", "record all.tcgd", "log :out", "log <script>:out"
    return scenarios.run(module_work, *commands, env={"NO_DOWNLOAD": 1})


@pytest.fixture
def unharmed(request, outcome, bare):
    """The outcome of a scenario that printed the same as without tcgd, and was not stopped."""
    assert outcome.stdout
    assert outcome.stdout == bare[request.function.__name__]
    assert not outcome.stops, outcome.text
    return outcome


def steps_seen(outcome):
    return sorted({line.step for line in outcome.log})


@scenarios.add("""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.set_num_threads(2)
    try:
        model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", local_files_only="NO_DOWNLOAD" in os.environ)
    except OSError:
        model = GPT2LMHeadModel(GPT2Config(n_layer=6))
    torch.manual_seed(0)
    tokens, mask = torch.randint(50000, (2, 16)), torch.ones(2, 16, dtype=torch.long)
    mask[1, :5] = 0
    forward = lambda: model(tokens, attention_mask=mask, labels=tokens)[:2]
    show_training(model.train(), torch.optim.AdamW(model.parameters(), lr=5e-5), forward)
    show(model.eval().generate(tokens, attention_mask=mask, max_new_tokens=3, do_sample=True, pad_token_id=0))
""")
def test_distilgpt2(unharmed):
    assert steps_seen(unharmed) == [0, 1, 2]


@scenarios.add("""
    import timm

    torch.set_num_threads(2)
    model = timm.create_model("resnet18", num_classes=10)
    images, labels = torch.randn(4, 3, 64, 64), torch.tensor([1, 2, 3, 4])

    def forward():
        logits = model(images)
        return nn.functional.cross_entropy(logits, labels), logits

    show_training(model, sgd(model, momentum=0.9), forward)
    with torch.inference_mode():
        show(model.eval()(images.contiguous(memory_format=torch.channels_last)))
""")
def test_resnet18(unharmed):
    assert steps_seen(unharmed) == [0, 1, 2]


ENCODER = """
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor={}).eval()
    padding = torch.arange(8) >= torch.tensor([[8], [5], [2]])
    with torch.no_grad(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        output = encoder(torch.randn(3, 8, 32), src_key_padding_mask=padding)
    show(output)
    print("fast layers:", sum(event.name == "aten::_transformer_encoder_layer_fwd" for event in profile.events()))
    print("padding is zero:", not output[padding].any())
"""


@scenarios.add(ENCODER.format(True))
def test_transformer_encoder_with_nested_tensors(unharmed):
    assert unharmed.stdout.endswith("fast layers: 2\npadding is zero: True\n")
    assert unharmed.probes == [":out"]


@scenarios.add(ENCODER.format(False))
def test_transformer_encoder_without_nested_tensors(unharmed):
    assert unharmed.stdout.endswith("fast layers: 2\npadding is zero: False\n")
    assert unharmed.probes == [":out"]


@scenarios.add('show_small_training(model, torch.compile(model, backend="aot_eager", fullgraph=True))')
def test_a_model_compiled_as_one_graph(unharmed):
    assert steps_seen(unharmed) == [0, 1]


@scenarios.add("""
    def count(graph, inputs):
        print("compiled")
        return graph

    model.act = Block(lambda m, x: m.inner(x) * 2, inner=nn.GELU())
    model.act.compile(backend=count, fullgraph=True)
    show_small_training(model)
""")
def test_a_compiled_part_is_compiled_once(unharmed):
    assert unharmed.stdout.count("compiled") == 1


@scenarios.add("""
    optimizer = sgd(model)

    @torch.compile(backend="eager")
    def update(x):
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(3):
        update(x)
    show(*model.parameters())
""")
def test_a_compiled_training_step(unharmed):
    assert unharmed.stdout.count("float32") == 4


@scenarios.add("""
    from torch.func import functional_call, grad, jacfwd, jacrev, vmap

    loss = lambda parameters, row: functional_call(model, parameters, row).sum()
    show(vmap(model)(x), jacrev(model)(x), jacfwd(model)(x))
    show(*vmap(grad(loss), (None, 0))(dict(model.named_parameters()), x).values())
    show(torch.autograd.functional.jacobian(model, x, vectorize=True), torch.func.functionalize(model)(x))
""")
def test_vmap_and_other_transforms(unharmed, scenario_run):
    assert "fc:out" in scenario_run.not_covered["transform"]["names"]


@scenarios.add("""
    whole = torch.ones(1 << 22)
    freed, shrunk = whole[1000:], torch.ones(1 << 22)
    whole.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(16)
    model = chain(fc=nn.Linear(4, 4), freed=Block(lambda m, x: freed), shrunk=Block(lambda m, x: shrunk))
    print(model(x).shape)
""")
def test_a_view_of_freed_storage(unharmed, scenario_run):
    assert {"freed:out", "shrunk:out"} <= set(scenario_run.not_covered["storage"]["names"])


@scenarios.add("show(torch.jit.script(model)(x), torch.jit.trace(model, x)(x))")
def test_torchscript(unharmed):
    assert ":out" in unharmed.probes


@scenarios.add("""
    show(model(x), torch.fx.symbolic_trace(model)(x))
    for strict in False, True:
        show(torch.export.export(model, (x,), strict=strict).module()(x))
""")
def test_symbolic_tracing_and_export(unharmed):
    assert len(unharmed.stdout.splitlines()) == 4
    assert len(set(unharmed.stdout.splitlines())) == 1


@scenarios.add("""
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer, steps=1)
    file = io.BytesIO()
    torch.save((model, optimizer), file)
    print("mentions tcgd:", b"tcgd" in file.getvalue())
    print(sorted(vars(model)), sorted(vars(optimizer)), vars(model.fc.weight), model.fc._forward_hooks)
    model, optimizer = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    train(model, optimizer, steps=1)
    show(*model.parameters())
""")
def test_a_checkpoint_holds_nothing_of_tcgd(unharmed):
    assert "mentions tcgd: False" in unharmed.stdout


@scenarios.add("""
    optimizer = sgd(model)
    train(model, optimizer, steps=1)
    gc.disable()
    references = []
    model.fc.register_forward_hook(lambda module, inputs, out: references.append(weakref.ref(out.untyped_storage())))
    for backward in False, True:
        batch = torch.randn(3, 4, requires_grad=True)
        references.append(weakref.ref(batch))
        loss = model(batch).sum()
        references.append(weakref.ref(loss))
        if backward:
            loss.backward()
            optimizer.step()
    references += map(weakref.ref, (model, model.fc, model.fc.weight, model.fc.weight.grad, optimizer))
    del batch, loss, model, optimizer
    print("alive:", [place for place, reference in enumerate(references) if reference() is not None])
""")
def test_no_tensor_module_or_optimizer_is_kept_alive(unharmed):
    assert unharmed.stdout == "alive: []\n"


@scenarios.add("""
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    scaler.scale(loss := model(x).sum())
    reference = weakref.ref(loss.untyped_storage())
    del loss
    gc.collect()
    print("alive:", reference() is not None)
""")
def test_a_scaled_loss_is_not_kept_alive(unharmed):
    assert unharmed.stdout == "alive: False\n"


@scenarios.add("""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Dispatches(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            print(function)
            return function(*args, **(kwargs or {}))

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            print(function.__name__)
            return function(*args, **(kwargs or {}))

    model = chain(fc=nn.Linear(4, 4), twice=Block(lambda m, x: x * x + x))
    for mode in Dispatches, Functions:
        with mode():
            train(model, steps=1)
""")
def test_modes_see_only_the_operations_of_the_program(unharmed):
    assert "aten.addmm.default" in unharmed.stdout


@scenarios.add("""
    def forward(m, x):
        x = m.stem(x)
        return x + checkpoint(m.block, x, use_reentrant=False) + checkpoint(m.block, x, use_reentrant=True)

    block = chain(fc=nn.Linear(8, 8), relu=nn.ReLU(inplace=True), drop=nn.Dropout(), norm=nn.BatchNorm1d(8))
    model = Block(forward, stem=nn.Linear(4, 8), block=block)
    show_small_training(model, torch.autocast("cpu", torch.bfloat16)(lambda x: model(x)))
""")
def test_dropout_checkpoints_and_autocast(unharmed):
    assert steps_seen(unharmed) == [0, 1]


@scenarios.add("""
    x.requires_grad_()
    for _ in range(2):
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        penalty = slope.square().sum()
        penalty.backward(retain_graph=True)
        penalty.backward()
    show(x.grad, model.fc.weight.grad)
    print(torch.autograd.gradcheck(model.double(), x.double(), check_forward_ad=True, check_batched_grad=True))
""")
def test_higher_derivatives(unharmed):
    assert unharmed.stdout.endswith("True\n")


@scenarios.add("""
    lstm = nn.LSTM(4, 4, 2, dropout=0.5)
    pack = lambda x: nn.utils.rnn.pack_sequence([x, x[:2]])
    show_small_training(lstm, lambda x: lstm(pack(x))[0].data)
""")
def test_an_lstm_on_packed_sequences(unharmed):
    assert steps_seen(unharmed) == [0, 1]


@scenarios.add("""
    for name in "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD NAdam RAdam RMSprop Rprop".split():
        train(model, getattr(torch.optim, name)(model.parameters()), steps=2)
        show(model.fc.weight)
""")
def test_every_optimizer(unharmed):
    assert steps_seen(unharmed) == list(range(22))


@scenarios.add("""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        optimizer = sgd(model)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        model(x).sum().backward()
        optimizer.step()
        schedule.step()
        nn.utils.clip_grad_norm_((parameter for parameter in []), 1.0)
        nn.Softmax()(x)
    for warning in caught:
        print(warning.message)
    try:
        model(torch.ones(5))
    except RuntimeError as error:
        print(error, error.__context__)
""")
def test_warnings_and_errors_are_the_same(unharmed):
    assert "Implicit dimension" in unharmed.stdout
    assert "cannot be multiplied" in unharmed.stdout


@scenarios.add("""
    tiny = torch.full((3, 4), 1e-40)
    for flush in True, False:
        torch.set_flush_denormal(flush)
        model(tiny)
        show(tiny * 0.5)
""")
def test_the_floating_point_mode_is_left_alone(unharmed):
    assert len(set(unharmed.stdout.splitlines())) == 2


@scenarios.add("""
    from torch._subclasses.fake_tensor import FakeTensorMode

    model(x)
    with FakeTensorMode():
        print(nn.Linear(4, 5)(torch.empty(3, 4)).shape)
    with torch.device("meta"):
        meta = nn.Linear(4, 6)
        train(meta, steps=1)
    print(meta.weight.grad.shape)
""")
def test_fake_and_meta_tensors(unharmed):
    assert unharmed.stdout == "torch.Size([3, 5])\ntorch.Size([6, 4])\n"


@scenarios.add("""
    class Unhashable(nn.Linear):
        def __eq__(self, other):
            return True

    show(Unhashable(4, 4)(x))
""")
def test_a_module_that_cannot_be_hashed(unharmed):
    assert unharmed.probes == [":out"]


@scenarios.add("""
    torch._dynamo.config.compiled_autograd = True
    optimizer = sgd(model)
    backward = torch.compile(lambda loss: loss.backward(), backend="eager")
    for _ in range(3):
        optimizer.zero_grad()
        backward(model(x).square().sum())
        optimizer.step()
    show(*model.parameters())
    print("captures:", torch._dynamo.utils.counters["compiled_autograd"]["captures"])
""")
def test_compiled_autograd(unharmed):
    assert unharmed.stdout.endswith("captures: 1\n")
    assert steps_seen(unharmed) == [0, 1, 2]


@scenarios.add("""
    def forward(m, x, scale):
        y = m.fc(x).view(2, 6).relu_().view(3, 4)
        return {"sum": m.act(y) + x * x + m.fc.bias * scale, "rest": (y, [x], None)}

    model = Block(forward, fc=nn.Linear(4, 4), act=nn.Tanh())
    optimizer = sgd(model, momentum=0.9)


    def counts_after(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            model(x.clone().requires_grad_(), scale=2.0)["sum"].sum().backward()
            optimizer.step()
        gc.collect()
        return sys.getallocatedblocks(), *map(sys.getrefcount, (torch.Tensor, nn.Parameter, torch.float32, None))


    shorten_spans()
    early, late = counts_after(300), counts_after(1000)
    print("drift:", [after - before for before, after in zip(early, late) if abs(after - before) > 500])
""")
def test_the_hooks_leak_no_object_and_no_reference(unharmed):
    assert unharmed.stdout == "drift: []\n"


@scenarios.add("""
    references = []

    def discarded(m, x):
        hidden = x.exp()
        references.append(weakref.ref(hidden.untyped_storage()))
        return hidden * hidden

    def forward(m, x):
        for _ in range(3):
            m.teacher(m.fc(x)).detach()
        print("alive:", sum(reference() is not None for reference in references))
        return m.fc(x)

    gc.disable()
    Block(forward, fc=nn.Linear(4, 4), teacher=Block(discarded))(x).sum().backward()
""")
def test_a_graph_that_the_caller_discards_dies_at_once(unharmed):
    assert unharmed.stdout == "alive: 0\n"


@scenarios.add("""
    def forward(m, x):
        y = m.fc(x)
        for _ in range(50_000):
            y = m.cell(y)
        return y.detach()

    show(Block(forward, fc=nn.Linear(4, 4), cell=nn.Tanh())(x))
""")
def test_a_long_discarded_graph_does_not_overflow_the_stack(unharmed):
    assert unharmed.probes == [":out"]


@scenarios.add("""
    weight = nn.Parameter(torch.eye(4).to_sparse_csr())
    output = Block(lambda m, x: (m.weight * 2).values(), weight=weight)(x)
    show(output)
""")
def test_the_values_of_a_sparse_tensor(unharmed):
    assert unharmed.probes == [":out"]


@scenarios.add("""
    table = torch.ones(8, 4, requires_grad=True) * 2
    model = Block(lambda m, x: table[:3])

    def blocks_after(calls):
        for _ in range(calls):
            model(x)
        gc.collect()
        return sys.getallocatedblocks()

    shorten_spans()
    early, late = blocks_after(100), blocks_after(3000)
    print("grew:", late - early > 1000)
""")
def test_views_of_a_base_that_lives_on_leave_nothing_on_it(unharmed):
    assert unharmed.stdout == "grew: False\n"


def test_what_dies_late_in_the_exit_prints_nothing(work):
    work.write("""
        import os, sys
        import tcgd, torch

        model, recorder, memory = torch.nn.Linear(2, 2), tcgd.Recorder(), torch.empty(2)
        model(torch.ones(2))
        # Python clears the globals of the modules that survive its collection, in the reverse order of their imports.
        os.kept = model, recorder, memory, list(sys.modules.values())
        os.register_at_fork(before=lambda module=os: None)
    """)
    assert "Exception ignored" not in work.run().expect("clean").stderr
