"""Finding the line that changed, in place, a tensor that backward needs.

The script's writes and the optimizers' updates are noted as they happen. A write inside a module is inferred from the
node that it has left in the autograd graph, and from the module's source.
"""

import math
import re
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._model import _registry, _sites
from tcgd._source import _in_place, _stacks
from tcgd._source._lines import Line
from tcgd._tracking import _autograd

_MESSAGE = re.compile(
    r"inplace operation: \[\S+ \[(?P<shape>[\d, ]*)\]\](?:, which is output \d+ of (?P<node>[^,]+),)? "
    r"is at version (?P<version>\d+); expected version \d+"
)
_VIEWS = re.compile("t|transpose|permute|(unsafe)?view|(reshape)?alias|expand|slice|select|(un)?squeeze")
_MAX_LINES = 4

#: What runtime/bridge/script.c notes after each write: the next autograd sequence number; the tensor's version, the
#: address of its storage and its number of elements; and the stack.
Write = tuple[int, int, int, int, _stacks.Stack]
writes: deque[Write] = deque(maxlen=4096)
#: By optimizer, the next sequence number and the stack at its last update.
_updates = WeakIdKeyDictionary()


class Finding(NamedTuple):
    saver: Any  # the node that needs the tensor
    name: str  # of the tensor, if it is a parameter or a buffer
    stacks: list[list[dict[str, object]]]  # each of which may have changed it
    is_inferred: bool


def note_update(optimizer: Optimizer) -> None:
    _updates[optimizer] = _torch.next_sequence(), _native.stack()


def _refuse_calls(frame: object, event: str, argument: object) -> None:
    if event == "call":
        raise RuntimeError


def _failure_of(node: Any, name: str) -> str:
    """Why a saved tensor cannot be unpacked. An unpack hook is cut short, since it may recompute or load something."""
    profiler = sys.getprofile()
    sys.setprofile(_refuse_calls)
    try:
        getattr(node, name)
    except Exception as error:
        return str(error)
    finally:
        sys.setprofile(profiler)
    return ""


def _sources(saver: Any, is_result: bool) -> set[tuple[Any, int]]:
    """The edges at which the saved tensor may be, and the tensors of which those are views."""
    edges = [(saver, 0)] if is_result else [edge for edge in saver.next_functions if edge[0] is not None]
    for node, _ in edges:
        if _VIEWS.fullmatch(_in_place.normalised(node.name())) and node.next_functions[0][0] is not None:
            edges.append(node.next_functions[0])
    return set(edges)


def _members(sources: set[tuple[Any, int]], version: int, numel: int) -> Iterator[tuple[str, torch.Tensor]]:
    """The leaves behind the saver that have the tensor's version; or else the frozen tensors that look like it."""
    names = {id(tensor): (name, tensor) for name, tensor in _registry.named_tensors()}
    leaves = [node.variable for node, _ in sources if hasattr(node, "variable")]
    frozen = [
        tensor for name, tensor in names.values() if name.endswith((":buffer", ":param")) and not tensor.requires_grad
    ]
    for tensor in leaves + [tensor for tensor in frozen if tensor.numel() == numel]:
        if _tensors.version_of(tensor) == version:
            yield names.get(id(tensor), ("", tensor))


def _noted(
    after: int, version: int, numel: int, tensors: list[torch.Tensor], nodes: list[Any]
) -> Iterator[_stacks.Stack]:
    """The noted writes since that sequence number which can have been to the tensor."""
    for optimizer, (sequence, stack) in list(_updates.items()):  # type: ignore[no-untyped-call]
        if sequence > after and not set(map(id, tensors)).isdisjoint(map(id, _registry.parameters_of(optimizer))):
            yield stack
    storages = {_tensors.describe(tensor).storage for tensor in tensors}
    ends = {_torch.sequence_of(node) + 1 for node in nodes}
    for sequence, written_version, storage, count, stack in list(writes):
        is_alike = storage in storages if storages else sequence in ends or count == numel
        if is_alike and sequence > after and written_version == version:
            yield stack


def _lines_of_node(node: Any, graph: list[Any]) -> list[Line]:
    """The in-place operations in the source that can have made a node."""
    span = _autograd.span_of(node)
    site = _sites.by_number.get(span[2])
    if site is None or site.module is None:
        return []
    if vars(site.module).get("inplace") and not _in_place.operations(site.module):
        return _lines_of_child(site)
    name, operations = _in_place.normalised(node.name()), _in_place.operations(site.module)
    if name in ("copyslices", "indexput"):
        written = [each for each in operations if each.target]
        return [each.line for each in [each for each in written if "[" in (each.target or "")] or written]
    alike = [each for each in operations if each.name == name]
    twins = [each for each in reversed(graph) if each.name() == node.name() and _autograd.span_of(each) == span]
    return [each.line for each in ([alike[twins.index(node)]] if len(twins) == len(alike) else alike) if each.target]


def _lines_of_child(site: _sites.Site) -> list[Line]:
    """Where a layer that works in place is called; for one in a container, that is where the container is."""
    by_path, path = {each.path: each.module for each in site.root.members}, site.path
    while path != site.root.path:
        path, _, name = path.rpartition(".")
        operations = _in_place.operations(module) if (module := by_path.get(path)) is not None else []
        if lines := [each.line for each in operations if each.name == f"self.{name}"]:
            return lines
        if not path:
            break
    return []


def _lines_of_member(name: str) -> list[Line]:
    """A write to a buffer, or to a weight with gradients off, leaves no node."""
    path, _, member = name.partition(":")[0].rpartition(".")
    modules = (site.module for site in _sites.every() if site.path == path)
    operations = (each for module in modules if module is not None for each in _in_place.operations(module))
    return [each.line for each in operations if re.match(rf"self\.{re.escape(member)}\b", each.target or "")]


def explain(message: str, roots: list[Any]) -> Finding | None:
    """None unless the message is autograd's about such a tensor, and a node behind these roots gives it again."""
    if (match := _MESSAGE.search(message)) is None:
        return None
    graph = sorted(_autograd.reachable(roots), key=_torch.sequence_of, reverse=True)
    saved = ((node, name) for node in graph for name in _torch.saved_tensor_names(node))
    saver, slot = next((pair for pair in saved if match[0] in _failure_of(*pair)), (None, ""))
    if saver is None:
        return None
    version, numel = int(match["version"]), math.prod(map(int, re.findall(r"\d+", match["shape"])))
    is_result = "result" in slot or (slot == "saved_tensors" and match["node"] == saver.name())
    after, sources = _torch.sequence_of(saver), _sources(saver, is_result)
    members = [] if is_result else list(_members(sources, version, numel))
    name = members[0][0] if len(members) == 1 else ""
    later = [
        node for node in graph if _torch.sequence_of(node) > after and not sources.isdisjoint(node.next_functions[:1])
    ]
    stacks = [
        _stacks.describe(stack) for stack in _noted(after, version, numel, [tensor for _, tensor in members], later)
    ]
    if stacks:
        return Finding(saver, name, stacks[:_MAX_LINES], is_inferred=False)
    lines = [line for node in reversed(later) for line in _lines_of_node(node, graph)]
    lines += (line for member, _ in members for line in _lines_of_member(member))
    return Finding(saver, name, [_stacks.describe_lines([line]) for line in dict.fromkeys(lines)][:_MAX_LINES], True)
