"""Gradient probes on a view whose base has been written to since the view got its autograd node.

PyTorch gives such a view a new node at its next use. That node's number decides when it runs, and so the order in which
the base's gradient is summed. When the hooks read grad_fn, they make that node too early. So it stays out of the graph:
the view is made stale again, and the probes go to the node that PyTorch makes when the program uses the view.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._hooks._gradient_hooks import HANDLERS
from tcgd._model._calls import Call, Frame
from tcgd._tracking import _autograd

#: The key under which the metadata of a base's node holds the probes that wait for its views.
_WAITING = "tcgd views"
#: Changes a version to one that no count of writes will reach.
_VERSION_MASK = 1 << 30

#: From a view's node back to its base's, the kind of each node and the numbers that it has saved.
ViewChain = tuple[tuple[object, ...], ...]


class Stale(NamedTuple):
    view: torch.Tensor
    version: int
    early: Any  # the node that was made too early
    chain: ViewChain
    base: tuple[Any, int]  # a node, and the number of its output


@dataclass(eq=False)
class _Output:
    """The probes on an output. Its base's node owns this, which therefore holds no node."""

    call: Call
    state: _autograd.State
    chain: ViewChain
    number: int  # of the base's output
    sequence: int  # of the early node
    probes: object
    fed_roles: list[str]  # of the inputs that are its base


_outputs: "weakref.WeakSet[_Output]" = weakref.WeakSet()


def _step_of(node: Any) -> tuple[object, ...]:
    return node.name(), *_torch.saved_numbers(node)


def _make_stale(tensors: _tensors.Named, since: int) -> list[Stale]:
    """Make the views stale again that have got their nodes since that sequence number."""
    window, found = range(since, _torch.next_sequence()), []
    for view in {id(tensor): tensor for _, tensor in tensors if _torch.base_of(tensor) is not None}.values():
        early = _autograd.node_of(view) if view.requires_grad and not view.retains_grad else None
        steps, base = [], (early, 0)
        while base[0] is not None and _torch.sequence_of(base[0]) in window:
            steps.append(_step_of(base[0]))
            base = base[0].next_functions[0]
        if steps:
            found.append(Stale(view, _torch.version_of(view), early, tuple(steps), base))
    for stale in found:
        _torch.set_version(stale.view, stale.version ^ _VERSION_MASK)
        try:
            _autograd.node_of(stale.view)
        finally:
            _torch.set_version(stale.view, stale.version)
    return found


def _base_by(node: Any, chain: ViewChain) -> tuple[Any, int] | None:
    """The edge to a node's base, if it is reached through that chain."""
    base = node, 0
    for step in chain:
        if base[0] is None or base[0].name() != step[0] or _step_of(base[0]) != step:
            return None
        base = base[0].next_functions[0]
    return base


def _first_view_node(nodes: Iterable[Any], chain: ViewChain, base: tuple[Any, int], after: int) -> Any:
    """The first node of such a view since a sequence number. Another thread's numbers may be lower."""
    views = (node for node in nodes if _base_by(node, chain) == base)
    return min(views, key=lambda node: (_torch.sequence_of(node) < after, _torch.sequence_of(node)), default=None)


def defer_inputs(frame: Frame, since: int) -> None:
    frame.stale = _make_stale(frame.inputs, since)
    frame.fed_by += tuple(_torch.sequence_of(stale.base[0]) for stale in frame.stale if stale.base[0] is not None)


def without_inputs(frame: Frame, outputs: _tensors.Named) -> _tensors.Named:
    """An input that is handed straight back has no gradient of this call's own."""
    unchanged = {id(stale.view) for stale in frame.stale if _torch.version_of(stale.view) == stale.version}
    return [(role, tensor) for role, tensor in outputs if id(tensor) not in unchanged]


def find_inputs(frame: Frame, nodes: list[Any]) -> None:
    """Make the nodes that the stale inputs have got during the call their sources."""
    made = list(_autograd.reachable(nodes, frame.first_node))
    for stale in frame.stale:
        if (node := _first_view_node(made, stale.chain, stale.base, frame.first_node)) is not None:
            frame.sources[:] = [(node, *old[1:]) if old[0] is stale.early else old for old in frame.sources]
            frame.fed_by += (_torch.sequence_of(node),)


def _as_source(node: Any) -> Any:
    return getattr(node, "variable", node)


def defer_outputs(frame: Frame, outputs: _tensors.Named, nodes: list[Any], since: int) -> None:
    """In `nodes`, a stale output's is replaced by its base's, if the call has made that."""
    for position, stale in enumerate(_make_stale(outputs, since)):
        base, number = stale.base
        nodes[:] = [node for node in nodes if node is not stale.early]
        if base is None or (probes := stale.early.metadata.get(_autograd.PROBES)) is None:
            continue
        if frame.first_node <= _torch.sequence_of(base) < since:
            nodes.append(base)
        own = _as_source(base)
        roles = [role for to, slot, role, shape in frame.sources if to is own and slot == number and shape is None]
        sequence = _torch.sequence_of(stale.early)
        output = _Output(frame.call, _autograd.thread.state, stale.chain, number, sequence, probes, roles)
        # A parameter's node outlasts the steps, and each replaces what the one before has left there.
        base.metadata.setdefault(_WAITING, {})[frame.call.site, frame.call.index, position] = output
        _outputs.add(output)


def find_outputs(roots: list[Any]) -> None:
    """Before a backward pass, put the waiting probes on the nodes that their views have got by now."""
    if not _outputs:
        return
    names = {output.chain[0][0] for output in list(_outputs)}
    views: dict[Any, list[Any]] = defaultdict(list)
    for node in _autograd.reachable(roots):
        base = node if node.name() in names else None
        while base is not None and len(edges := base.next_functions) == 1 and (base := edges[0][0]) is not None:
            if _WAITING in base.metadata:
                views[base].append(node)
                break
    for base, nodes in views.items():
        waiting = base.metadata[_WAITING]
        for key, output in reversed(list(waiting.items())):
            if (node := _first_view_node(nodes, output.chain, (base, output.number), output.sequence)) is not None:
                _move_probes(waiting.pop(key), node, base)


def _move_probes(output: _Output, node: Any, base: Any) -> None:
    _native.move_probes(output.probes, node)
    node.metadata[_autograd.SEQUENCE] = output.sequence
    sources = [(_as_source(base), output.number, role, None) for role in output.fed_roles]
    if sources:
        end = _torch.sequence_of(node) + 1
        _native.probe_inputs(
            HANDLERS, output.call, output.state, [node], end - len(output.chain), end, sources, set(), None, {}
        )
