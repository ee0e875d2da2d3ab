"""Reading the autograd graph: whose code lies behind a gradient."""

import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tcgd import _native
from tcgd._model import _calls
from tcgd._source import _stacks

#: The key under which a node's metadata holds the probes that see its incoming gradients.
LISTENERS = "tcgd"
#: And that of the sequence number by which a node belongs to a call, if it was made after the call.
SEQUENCE = "tcgd sequence"


#: The range of sequence numbers in which one call made nodes; its site; and the numbers that feed its probed inputs.
Span = tuple[int, int, int, tuple[int, ...]]
_SCRIPT: Span = 0, 0, _native.SITE_SCRIPT, ()


@dataclass(eq=False)
class State:
    """What one of the program's threads has built, and is differentiating."""

    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=16384))  # a call comes after those inside it
    roots: list[Any] = field(default_factory=list)  # of the backward pass in progress
    losses: list[Any] = field(default_factory=list)  # the tensors at those roots
    stack: _stacks.Stack = field(default_factory=list)  # that started it
    consumers: dict[tuple[Any, int], list[Any]] | None = None
    #: The grad_in probes that have had some of their terms.
    waiting: list[Any] = field(default_factory=list)
    #: The identities of the leaves that have been inputs, since the outermost call began.
    leaf_inputs: set[int] = field(default_factory=set)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.state = State()
        #: How many backward passes it has started itself, and is inside.
        self.depth = 0
        #: It is one of autograd's own, which does a device's part of backward for other threads.
        self.is_worker = False
        #: Where the probe may have been traced that compiled code is calling.
        self.traced: Sequence[_stacks.Traced] = ()
        #: The hook that compiled autograd is calling.
        self.compiled_hook: Any = None


thread = _Thread()


def use_state(state: State) -> None:
    """A gradient has come to a hook that the thread with this state has set."""
    if not thread.depth and state is not thread.state:
        thread.state, thread.is_worker = state, True


def stack() -> _stacks.Stack:
    frames = _stacks.as_traced(_stacks.stack(), thread.traced) if thread.traced else _stacks.stack()
    return frames + thread.state.stack if thread.is_worker else frames


def node_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view that autograd refuses to differentiate, which the program may never ask of it
        return None


def current_node() -> Any:
    """The node whose incoming gradients a hook is hearing. Compiled autograd runs no nodes, so it is looked up."""
    if thread.compiled_hook is None:
        return torch._C._current_autograd_node()
    nodes = (*thread.state.roots, *(node for node, _ in _consumers() if node is not None))
    return next(node for node in nodes if node.metadata.get(LISTENERS) is thread.compiled_hook.__self__)


def _consumers() -> dict[tuple[Any, int], list[Any]]:
    state = thread.state
    if state.consumers is None:
        state.consumers = consumers = defaultdict(list)
        seen, unvisited = set(state.roots), list(state.roots)
        while unvisited:
            node = unvisited.pop()
            for to, number in node.next_functions:
                consumers[to, number].append(node)
                if to is not None and to not in seen:
                    seen.add(to)
                    unvisited.append(to)
    return state.consumers


def writes_through_view(node: Any) -> bool:
    return type(node).__name__ == "CopySlices"


def was_overwritten(node: Any, number: int) -> bool:
    """Whether an in-place operation wrote to this output through a view of it."""
    return any(writes_through_view(consumer) for consumer in _consumers().get((node, number), ()))


def _span_of(node: Any) -> Span:
    sequence = node.metadata.get(SEQUENCE, node._sequence_nr())
    finished = (span for span in thread.state.spans if span[0] <= sequence < span[1])
    # A module may differentiate what it has computed so far.
    unfinished = (
        (frame.first_node, sequence + 1, frame.call.site.number, frame.fed_by)
        for frame in reversed(_calls.thread.frames)
        if 0 <= frame.first_node <= sequence
    )
    return next(finished, None) or next(unfinished, _SCRIPT)


def _leads_to_output(node: Any, end: int, above: dict[Any, list[Any]]) -> bool:
    """Only then has a grad_in probe seen what it sends back. An auxiliary loss may leave its call in an attribute."""
    nodes, seen = [node], {node}
    for each in nodes:
        if LISTENERS in each.metadata:
            return True
        nodes += (higher for higher in above[each] if higher not in seen and higher._sequence_nr() < end)
        seen.update(above[each])
    return False


def makers_of_gradient(node: Any, number: int) -> list[int]:
    """The sites whose operations lie between this gradient and the probes that it has passed."""
    if _span_of(node) is _SCRIPT:  # another thread has made it, or its span is forgotten
        return [_native.SITE_UNKNOWN]
    above: dict[Any, list[Any]] = defaultdict(list)
    for (to, _), nodes in _consumers().items():
        above[to] += nodes
    sites: dict[int, None] = {}
    seen, edges = set(), deque((consumer, node) for consumer in _consumers().get((node, number), ()))
    while edges:
        consumer, to = edges.popleft()
        _, end, site, inputs = _span_of(consumer)
        if consumer in seen or (to._sequence_nr() in inputs and _leads_to_output(consumer, end, above)):
            continue
        seen.add(consumer)
        sites[site] = None
        if LISTENERS not in consumer.metadata:
            edges += ((higher, consumer) for higher in above[consumer])
    return list(sites)


def makers_of_share(site: int, first: int) -> list[int]:
    """The sites behind a call's grad_in, if part of an output's gradient has got past the probe on that output.

    That happens to a view that is read, and then written in place: the writer sends its part straight to the base.
    """
    end = next((span[1] for span in reversed(thread.state.spans) if span[0] == first and span[2] == site), first)
    sites: dict[int, None] = {}
    for (node, number), consumers in _consumers().items():
        if node is None or not first <= node._sequence_nr() < end or LISTENERS not in node.metadata:
            continue
        is_written = any(writes_through_view(other) and other._sequence_nr() >= end for other in consumers)
        if is_written and any(other._sequence_nr() < end and LISTENERS in other.metadata for other in consumers):
            sites |= dict.fromkeys([site, *makers_of_gradient(node, number)])
    return list(sites)
