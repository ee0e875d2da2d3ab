"""Programs for a CUDA device. They move known values by copies alone, so each probe's values are exact."""

#: `Source` gives out whatever was last put into it: float32[3, 6] forward, and backward for its input and weight.
TOOLS = """
NAN, INF = float("nan"), float("inf")


def ramp(scale, fault=None):
    '''(0, 1, ..., 17) * scale, with `fault` at [1, 2], which is index 8.'''
    values = torch.arange(18.0).view(3, 6) * scale
    if fault is not None:
        values[1, 2] = fault
    return values


class Emit(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, source):
        context.source = source
        return source.values.clone()

    @staticmethod
    def backward(context, _):
        return context.source.gradient.clone(), context.source.weight_gradient.clone(), None


class Source(nn.Module):
    def __init__(self, device="cuda"):
        super().__init__()
        self.weight = nn.Parameter(ramp(0.5).to(device))
        self.values, self.gradient, self.weight_gradient = (ramp(1).to(device) for _ in range(3))

    def forward(self, x):
        return Emit.apply(x, self.weight, self)


class Copy(nn.Module):
    def forward(self, x):
        return x.clone()


class Net(nn.Module):
    '''By the time that `head` runs, gate's output has been freed, and `head` or `tail` gets its memory.'''

    def __init__(self, device="cuda", gate="gate"):
        super().__init__()
        self.embed = Copy()
        self.add_module(gate, Source(device))
        self.mix, self.head, self.tail = Source(device), Copy(), Copy()
        self.gate_name = gate

    @property
    def source(self):
        return getattr(self, self.gate_name)

    def forward(self, x):
        return self.tail(self.head(self.mix(self.source(self.embed(x)))))


def capture(function, *inputs, warm_up=3, **options):
    '''A graph of the function, and its result.'''
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(warm_up):
            function(*inputs)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, **options):
        result = function(*inputs)
    return graph, result


def replay(graph, source, x, faults, count=6):
    '''In replay N, the input is ramp(-N) and the source gives ramp(N), with faults[N] if there is one.'''
    for number in range(1, count + 1):
        x.copy_(ramp(-number))
        source.values.copy_(ramp(number, faults.get(number)))
        graph.replay()
"""

#: `train.py [eager] [FAULT]` runs Net six times, through a graph unless it is eager, and prints each input and output.
#: In the fourth, FAULT changes element 8 of gate's output: "nan", "huge" or "drift". With "rebound" it binds x anew.
SERVE = """
faults = {"nan": NAN, "huge": 1e6, "drift": 32.25}
fault = next((faults[word] for word in sys.argv if word in faults), None)
torch.set_grad_enabled(False)
model = Net()
x = torch.zeros(3, 6).cuda()
if "eager" not in sys.argv:
    graph, y = capture(model, x)
for number in range(1, 7):
    if "rebound" in sys.argv and number == 4:
        x = ramp(-number).cuda()
    x.copy_(ramp(-number))
    model.gate.values.copy_(ramp(number, fault if number == 4 else None))
    model.mix.values.copy_(ramp(number / 4))
    if "eager" in sys.argv:
        y = model(x)
    else:
        graph.replay()
    print("run", number, y.cpu().tolist(), flush=True)
print("memory", {name: count for name, count in torch.cuda.memory_stats().items() if "alloc" in name})
"""
