"""Reading the autograd graph: which edges leave a call, and whose code lies behind a gradient."""

import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tcgd import _native, _places
from tcgd._calls import Edge, Frame

#: The key under which a node's metadata lists the probes that see its incoming gradients.
LISTENERS = "tcgd"


class Span(NamedTuple):
    """The sequence numbers of the nodes that one call made, and of those that feed its probed inputs."""

    first: int
    end: int
    site: int
    inputs: tuple[int, ...]


@dataclass(eq=False)
class State:
    """What one of the program's threads has built, and is differentiating."""

    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=16384))  # a call comes after those inside it
    roots: list[Any] = field(default_factory=list)  # of the backward pass in progress
    losses: list[Any] = field(default_factory=list)  # the tensors at those roots
    stack: _places.Stack = field(default_factory=list)  # that started it
    consumers: dict[tuple[Any, int], list[Any]] | None = None
    #: The grad_in probes that have had some of their terms.
    waiting: dict[Any, None] = field(default_factory=dict)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.state = State()
        #: How many backward passes it has started itself, and is inside.
        self.depth = 0
        #: It is one of autograd's own, which does a device's part of backward for other threads.
        self.is_worker = False


thread = _Thread()


def serve(state: State) -> None:
    """A gradient has come to a hook that the thread with this state has set."""
    if not thread.depth and state is not thread.state:
        thread.state, thread.is_worker = state, True


def stack() -> _places.Stack:
    return _places.stack() + thread.state.stack if thread.is_worker else _places.stack()


def _edges_of(node: Any) -> list[Edge]:
    return [(node, slot, to, number) for slot, (to, number) in enumerate(node.next_functions) if to is not None]


def exits(frame: Frame, outputs: list[Any], end: int) -> tuple[list[Edge], list[Edge]]:
    """The edges from nodes that this call made, and that its outputs depend on, to nodes that it did not make.

    The second list has those that are from the call's own code, and not from a child's.
    """
    found: dict[tuple[Any, int], Edge] = {}
    own = []
    seen, unvisited = set(outputs), list(outputs)
    while unvisited:
        node = unvisited.pop()
        shortcut = frame.shortcuts.get(node)
        for edge in shortcut or _edges_of(node):
            to = edge[2]
            if edge[2:] in frame.input_edges or not frame.first_node <= to._sequence_nr() < end:
                found[edge[:2]] = edge
                if not shortcut:
                    own.append(edge)
            elif to not in seen:
                seen.add(to)
                unvisited.append(to)
    return list(found.values()), own


def _consumers() -> dict[tuple[Any, int], list[Any]]:
    state = thread.state
    if state.consumers is None:
        state.consumers = consumers = defaultdict(list)
        seen, unvisited = set(state.roots), list(state.roots)
        while unvisited:
            for node, _, to, number in _edges_of(unvisited.pop()):
                consumers[to, number].append(node)
                if to not in seen:
                    seen.add(to)
                    unvisited.append(to)
    return state.consumers


def writes_through_view(node: Any) -> bool:
    return type(node).__name__ == "CopySlices"


def was_overwritten(node: Any, number: int) -> bool:
    """Whether an in-place operation wrote to this output through a view of it."""
    return any(writes_through_view(consumer) for consumer in _consumers().get((node, number), ()))


def _span_of(node: Any) -> Span | None:
    sequence = node._sequence_nr()
    return next((span for span in thread.state.spans if span.first <= sequence < span.end), None)


def makers_of_gradient(node: Any, number: int) -> list[int]:
    """The sites whose operations lie between this gradient and the probes that it has passed."""
    above: dict[Any, list[Any]] = defaultdict(list)
    for (to, _), nodes in _consumers().items():
        above[to] += nodes
    sites: dict[int, None] = {}
    seen, edges = set(), deque((consumer, node) for consumer in _consumers().get((node, number), ()))
    while edges:
        consumer, to = edges.popleft()
        span = _span_of(consumer)
        if consumer in seen or (span and to._sequence_nr() in span.inputs):
            continue
        seen.add(consumer)
        sites[span.site if span else _native.SITE_SCRIPT] = None
        if LISTENERS not in consumer.metadata:
            edges += ((higher, consumer) for higher in above[consumer])
    return list(sites)
