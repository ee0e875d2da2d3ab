"""Reading the autograd graph: whose code lies behind a gradient."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._model import _calls
from tcgd._source import _stacks

#: The key under which a node's metadata holds the probes that see its incoming gradients.
PROBES = "tcgd"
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
    """A gradient hook is running. One of autograd's worker threads takes on the state of the thread that set it."""
    if not thread.depth and state is not thread.state:
        thread.state, thread.is_worker = state, True


def stack() -> _stacks.Stack:
    frames = _stacks.as_traced(_native.stack(), thread.traced) if thread.traced else _native.stack()
    return frames + thread.state.stack if thread.is_worker else frames


def node_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view that autograd refuses to differentiate, which the program may never ask of it
        return None


def current_node() -> Any:
    """The node whose pre-hook is running. Compiled autograd runs no nodes, so it is looked up."""
    if thread.compiled_hook is None:
        return _torch.current_node()
    nodes = (*thread.state.roots, *(node for node, _ in _consumers() if node is not None))
    return next(node for node in nodes if node.metadata.get(PROBES) is thread.compiled_hook.__self__)


def reachable(roots: Iterable[Any], first: int = 0) -> Iterator[Any]:
    """The nodes that these depend on, through nodes whose sequence numbers are at least `first`."""
    unvisited = list(dict.fromkeys(roots))
    seen = set(unvisited)
    while unvisited:
        node = unvisited.pop()
        yield node
        for to, _ in node.next_functions:
            if to is not None and to not in seen and _torch.sequence_of(to) >= first:
                seen.add(to)
                unvisited.append(to)


def _consumers() -> dict[tuple[Any, int], list[Any]]:
    """By a node and the number of its output, the nodes that send it a gradient in this backward pass."""
    state = thread.state
    if state.consumers is None:
        state.consumers = consumers = defaultdict(list)
        for node in reachable(state.roots):
            for edge in node.next_functions:
                consumers[edge].append(node)
    return state.consumers


def writes_through_view(node: Any) -> bool:
    return type(node).__name__ == "CopySlices"


def was_overwritten(node: Any, number: int) -> bool:
    """Whether an in-place operation wrote to this output through a view of it."""
    return any(writes_through_view(consumer) for consumer in _consumers().get((node, number), ()))


def span_of(node: Any) -> Span:
    sequence = node.metadata.get(SEQUENCE, _torch.sequence_of(node))
    finished = (span for span in thread.state.spans if span[0] <= sequence < span[1])
    # A module may differentiate what it has computed so far.
    unfinished = (
        (frame.first_node, sequence + 1, frame.call.site.number, frame.fed_by)
        for frame in reversed(_calls.thread.frames)
        if 0 <= frame.first_node <= sequence
    )
    return next(finished, None) or next(unfinished, _SCRIPT)


def _leads_to_output(node: Any, end: int, above: dict[Any, list[Any]]) -> bool:
    """Whether a node feeds a probed output of its call. One of an auxiliary loss, kept in an attribute, does not."""
    nodes, seen = [node], {node}
    for each in nodes:
        if PROBES in each.metadata:
            return True
        nodes += (higher for higher in above[each] if higher not in seen and _torch.sequence_of(higher) < end)
        seen.update(above[each])
    return False


def producers_of_grad_out(node: Any, number: int) -> list[int]:
    """The sites whose operations lie between this gradient and the probes that it has passed."""
    if span_of(node) is _SCRIPT:  # another thread has made it, or its span is forgotten
        return [_native.SITE_UNKNOWN]
    above: dict[Any, list[Any]] = defaultdict(list)
    for (to, _), nodes in _consumers().items():
        above[to] += nodes
    sites: dict[int, None] = {}
    seen, edges = set(), deque((consumer, node) for consumer in _consumers().get((node, number), ()))
    while edges:
        consumer, to = edges.popleft()
        _, end, site, inputs = span_of(consumer)
        if consumer in seen or (_torch.sequence_of(to) in inputs and _leads_to_output(consumer, end, above)):
            continue
        seen.add(consumer)
        sites[site] = None
        if PROBES not in consumer.metadata:
            edges += ((higher, consumer) for higher in above[consumer])
    return list(sites)


def producers_of_grad_in(site: int, first: int) -> list[int]:
    """The sites behind a call's grad_in, if part of an output's gradient has got past the probe on that output.

    That happens to a view that is read, and then written in place: the writer sends its part straight to the base.
    """
    end = next((span[1] for span in reversed(thread.state.spans) if span[0] == first and span[2] == site), first)
    sites: dict[int, None] = {}
    for (node, number), consumers in _consumers().items():
        if node is None or not first <= _torch.sequence_of(node) < end or PROBES not in node.metadata:
            continue
        is_written = any(writes_through_view(other) and _torch.sequence_of(other) >= end for other in consumers)
        if is_written and any(_torch.sequence_of(other) < end and PROBES in other.metadata for other in consumers):
            sites |= dict.fromkeys([site, *producers_of_grad_out(node, number)])
    return list(sites)
