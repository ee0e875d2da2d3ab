"""`break oom` and `leaks` say who holds a tensor, and neither run the program's code nor change what is alive."""

import pytest

from harness import PRELUDE, assert_fields
from scenarios import Scenarios

pytestmark = pytest.mark.fork_server

TOOLS = """
import contextlib, gc, weakref

MIB = 1 << 20


def take():
    return torch.empty(16 * MIB, dtype=torch.uint8, device="cuda")


def run_out():
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(1 << 45, dtype=torch.uint8, device="cuda")


class Episode:
    def __init__(self, is_cycle=False):
        self.frames, self.me = take(), self if is_cycle else None
"""

scenarios = Scenarios(TOOLS)


@pytest.fixture(scope="module")
def scenario_run(module_cuda):
    return scenarios.run(module_cuda, "break oom")


def holders(outcome):
    """Of the site with the most memory."""
    return outcome.stop["oom"]["holders"][0]["held_by"]


@scenarios.add("""
    def rollout():
        memory = {"episodes": [Episode() for _ in range(3)], "by_id": {f"request{i}": take()[4:] for i in range(2)}}
        run_out()
        last = weakref.ref(memory["episodes"][0].frames)
        del memory
        print(last())

    rollout()
""")
def test_a_local_variable_is_named_and_not_kept_alive(outcome, scenario_run):
    episodes, views = holders(outcome)
    assert_fields(episodes, path="memory['episodes'][*].frames", function="rollout", kind="variable", count=3)
    assert_fields(views, path="memory['by_id'][*]", size_bytes=32 << 20)
    assert (
        "is held by `memory['episodes'][*].frames` in rollout(), through an instance of Episode." in scenario_run.stderr
    )
    assert outcome.stdout == "None\n" and "garbage" not in outcome.stop["oom"]


@scenarios.add("""
    model = nn.Sequential(nn.Identity(), nn.Identity())
    for number in range(2):
        model[number].register_buffer("cache", take())
    run_out()
""")
def test_layers_add_up(outcome):
    assert_fields(holders(outcome)[0], path="model.*.cache", count=2, function=None)


@scenarios.add("""
    class Keep(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(take())
            return x.clone()

    weight = torch.zeros(4).cuda().requires_grad_()
    losses = [Keep.apply(weight).clone() for _ in range(3)]
    run_out()
""")
def test_what_autograd_has_saved(outcome, scenario_run):
    assert_fields(holders(outcome)[0], path="losses[*]", saved=True, count=3)
    assert "is saved for the backward pass of `losses[*]`." in scenario_run.stderr


@scenarios.add("""
    def attempt():
        scratch = take()
        raise ValueError

    try:
        attempt()
    except ValueError as error:
        failure = error
    run_out()
""")
def test_a_frame_that_an_exception_keeps(outcome):
    path = holders(outcome)[0]["path"]
    assert path.startswith("failure.") and path.endswith(".<scratch in attempt>")


@scenarios.add("""
    gc.disable()
    alive = [weakref.ref(Episode(is_cycle=True)) for _ in range(3)]
    kept = Episode(is_cycle=True)
    run_out()
    print(sum(each() is not None for each in alive), gc.isenabled())
    gc.collect()
    print(torch.cuda.memory_allocated() // MIB)
""")
def test_garbage_is_told_from_a_cycle_that_is_in_use_and_is_not_freed(outcome, scenario_run):
    garbage, used = holders(outcome)
    assert_fields(garbage, path="Episode.frames", kind="garbage", count=3)
    assert_fields(used, path="kept.frames", kind="variable")
    assert outcome.stop["oom"]["garbage"] == {"size_bytes": 48 << 20, "collector_enabled": False}
    assert "Only Python's garbage collector could free 48.00 MiB, and it has been turned off." in scenario_run.stderr
    assert outcome.stdout == "3 False\n16\n"


@scenarios.add("""
    episode = Episode(is_cycle=True)
    gc.collect()
    del episode
    run_out()
    print(gc.isenabled())
""")
def test_garbage_that_the_collector_has_not_come_to(outcome):
    assert outcome.stop["oom"]["garbage"] == {"size_bytes": 16 << 20, "collector_enabled": True}
    assert outcome.stdout == "True\n"


@scenarios.add("""
    import ctypes

    gc.disable()
    episode = Episode(is_cycle=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(episode))
    episode = weakref.ref(episode)
    run_out()
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(episode()))
    episode().me = None
    print(episode())
""")
def test_what_native_code_holds_is_no_garbage(outcome):
    assert_fields(holders(outcome)[0], path="Episode.frames", kind="native")
    assert outcome.stdout == "None\n"


@scenarios.add("""
    calls = []

    def spy(*args, **kwargs):
        calls.append(args[1:])
        raise RuntimeError

    class Meta(type):
        __getattr__ = __hash__ = __eq__ = spy

    class Proxy(dict, metaclass=Meta):
        __slots__ = "slot",
        __getattribute__ = __iter__ = __len__ = __repr__ = __eq__ = __bool__ = items = spy
        __class__ = __dict__ = property(spy)

    class Key(str):
        __repr__ = __str__ = __format__ = spy

    class Traced(torch.Tensor):
        is_cuda = grad = requires_grad = property(spy)
        data_ptr = spy

    proxy = Proxy({Key("key"): take().as_subclass(Traced)})
    proxy.slot = take()
    Traced.__torch_function__ = classmethod(spy)
    run_out()
    print(calls)
""")
def test_none_of_the_programs_code_runs(outcome):
    assert {holder["path"] for holder in holders(outcome)} == {"proxy[*]", "proxy.slot"}
    assert outcome.stdout == "[]\n"


def test_leaks_has_the_holder_though_its_function_has_returned(cuda):
    program = """
        def main():
            model, history = nn.Identity(), []
            for _ in range(7):
                history.append({"logits": model(take())})

        main()
    """
    cuda.write(PRELUDE, TOOLS, program)
    cuda.run("record run.tcgd --memory").expect("clean")
    (leak,) = cuda.query("leaks", "run.tcgd")["leaks"]
    assert_fields(leak["held_by"][0], path="history[*]['logits']", function="main")
    assert "is held by `history[*]['logits']` in main()." in cuda.tcgd("leaks", "run.tcgd").stdout
