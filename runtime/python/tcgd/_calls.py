"""The calls of modules that each thread is inside."""

import threading
from dataclasses import dataclass, field
from typing import Any

from tcgd._sites import Site, script
from tcgd._tensors import Named

#: An autograd edge: the consumer node and its slot, then the producer node and its output's number.
Edge = tuple[Any, int, Any, int]


@dataclass(slots=True, frozen=True)
class Call:
    """Gradient hooks keep this for as long as the graph lives, so it holds no tensor."""

    site: Site
    index: int
    caller: int
    parent: "Call | None" = None


@dataclass(slots=True)
class Frame:
    """A call in progress."""

    call: Call
    module: object
    phase: int
    inputs: Named
    first_node: int = -1  # the autograd sequence number at its start, if it builds a graph
    input_edges: dict[object, tuple[str, Any]] = field(default_factory=dict)
    #: For each output node of a finished child, the edges that leave the child.
    shortcuts: dict[Any, list[Edge]] = field(default_factory=dict)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.frames: list[Frame] = []


thread = _Thread()


def outside(site: Site = script) -> Call:
    """Stands in for a call where there is none: for the loss, parameters and state."""
    return Call(site, 0, script.number)
