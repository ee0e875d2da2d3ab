"""Seeing each operation of a rerun, forward and backward, and keeping the operands of those that make bad values."""

import ctypes
import json
import math
from collections import OrderedDict
from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._model._sites import Site, script
from tcgd._rerun import _apart, _spoiled
from tcgd._source import _origins

#: Healthy code makes -Inf for masks, so not every such operation's operands are kept.
_MAX_KEPT = 32
_MAX_OPERAND = 256 << 20


class Operand(NamedTuple):
    """A tensor's elements, in a form that can leave a forked child."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    data: bytearray

    def tensor(self) -> torch.Tensor:
        flat = (
            torch.frombuffer(self.data, dtype=self.dtype)
            if self.data
            else torch.empty(0, dtype=self.dtype, device="cpu")
        )
        return flat.view(self.shape)


def operand_of(tensor: torch.Tensor) -> Operand:
    host = tensor.detach().cpu().contiguous()
    return Operand(
        host.dtype, tuple(host.shape), bytearray((ctypes.c_char * host.nbytes).from_address(host.data_ptr()))
    )


class Finding(NamedTuple):
    origin: dict[str, Any] | None
    site: int | None = None  # of the module in which the operation ran
    call: dict[str, Any] | None = None  # the operator and its arguments, whose tensors are these:
    operands: tuple[Operand, ...] = ()


class _Kept(NamedTuple):
    func: Any
    args: Any
    kwargs: dict[str, Any]
    result: object
    site: Site | None
    statistics: list[int]  # the places of those among its arguments


def _number(value: Any) -> object:
    return value if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else str(value)


def _element_of(kept: _Kept, index: int | None) -> dict[str, object] | None:
    """An elementwise operation's arguments at that element of its result, or else at the first bad one."""
    result = kept.result
    if torch.Tag.pointwise not in kept.func.tags or not isinstance(result, torch.Tensor):
        return None
    flat = result.cpu().reshape(-1)
    bad = flat.isnan() if flat.isnan().any() else ~flat.isfinite()
    if not bad.any():
        return None
    index = int(bad.byte().argmax()) if index is None or index < 0 else index
    values = [
        value.cpu().expand(result.shape).reshape(-1)[index].item() if isinstance(value, torch.Tensor) else value
        for value in kept.args
    ]
    name, value = kept.func.__name__.partition(".")[0], _number(flat[index].item())
    return {"index": index, "operator": name, "arguments": list(map(_number, values)), "value": value}


def _encode(value: object, operands: list[Operand]) -> object:
    """An argument as JSON. It raises ValueError for one that has no such form."""
    if isinstance(value, torch.Tensor) and _native.is_ordinary(value) and value.nbytes <= _MAX_OPERAND:
        operands.append(operand_of(value))
        return {"tensor": len(operands) - 1, "cuda": value.is_cuda}
    if isinstance(value, torch.Tensor) and not value.numel():
        operands.append(Operand(value.dtype, tuple(value.shape), bytearray()))
        return {"tensor": len(operands) - 1, "cuda": value.is_cuda}
    if isinstance(value, list | tuple):
        return [_encode(item, operands) for item in value]
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return value.type
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    raise ValueError


class Tracer(_torch.DispatchMode):
    def __init__(self, mended: Collection[int]) -> None:
        super().__init__()
        self.state = _spoiled.State(mended)
        self.guesses: set[int] = set()  # by their numbers, the operations
        #: The modules that are being called, each with the autograd node that was running then.
        self.calls: list[tuple[Site | None, Any]] = [(script, None)]
        #: By the sequence numbers of autograd nodes, the line that made each.
        self.locations: dict[int, dict[str, object]] = {}
        self.kept: OrderedDict[int, _Kept] = OrderedDict()
        self.count = 0

    def _describe(self, func: Any) -> dict[str, object]:
        node = _torch.current_node()
        # Backward calls modules again for activation checkpointing, and those operations are forward ones.
        if node is None or node is self.calls[-1][1]:
            location = _origins.location()
            op = {"name": str(func), **location}
        else:
            is_python = isinstance(node, torch.autograd.function.BackwardCFunction)
            location = _origins.location() if is_python else self.locations.get(_torch.sequence_of(node), {})
            op = {"name": node.name().rpartition("::")[2], **location, "backward": True}
        # A node is numbered just before its operation runs, and one for a write through a view just after.
        for sequence in range(_torch.next_sequence() - 1, max(len(self.locations) - 1, -1), -1):
            self.locations[sequence] = location
        return op

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = _origins.Operation(func, args, kwargs or {})
        op = self._describe(func)
        self.state.mend_inputs(operation)
        if not operation.makes_values or _apart.local.is_own_work:
            result = func(*args, **operation.kwargs)
            self.state.follow(operation, result)
            return result
        self.count += 1
        operation.begin(op | {"number": self.count})
        written = {id(tensor) for tensor in operation.written() if tensor.numel() <= _MAX_OPERAND // 4}
        before = [value.clone() if id(value) in written else value for value in args]
        result = func(*args, **operation.kwargs)
        operation.end(result)
        if operation.is_origin:
            if self.state.is_guess(operation):
                self.guesses.add(self.count)
            statistics = [n for n, value in enumerate(args) if any(value is each for each in operation.statistics())]
            # Later operations may write to any of these.
            copies = [value.clone() if isinstance(value, torch.Tensor) else value for value in (*before, result)]
            self.kept[self.count] = _Kept(
                func, copies[:-1], operation.kwargs, copies[-1], self.calls[-1][0], statistics
            )
            if len(self.kept) > _MAX_KEPT:
                self.kept.popitem(last=False)
        self.state.follow(operation, result)
        return result

    def explain(self, tensor: torch.Tensor) -> Finding:
        origin = json.loads(_native.why_origin(_origins.key_of(tensor)))
        if origin is None:
            return Finding(None)
        if origin["op"]["number"] in self.guesses:
            return Finding(None)
        kept, index = self.kept.get(origin["op"]["number"]), origin.pop("first_in_slice", None)
        origin |= {} if index is None else {"in_slice": True}
        for op in origin["op"], origin.get("then", {}), *(each.get("from", {}) for each in origin["inputs"]):
            op.pop("number", None)
        if kept is None:
            return Finding(origin)
        site = kept.site.number if kept.site else None
        operands: list[Operand] = []
        with torch.no_grad(), _torch.no_dispatch_modes():
            if element := _element_of(kept, index):
                origin["element"] = element
            try:
                call: dict[str, Any] = {"operator": str(kept.func), "arguments": _encode(kept.args, operands)}
                call["keywords"] = {name: _encode(value, operands) for name, value in kept.kwargs.items()}
            except ValueError:
                return Finding(origin, site)
        call["statistics"] = [call["arguments"][place]["tensor"] for place in kept.statistics]
        return Finding(origin, site, call, tuple(operands))


def match(tensor: torch.Tensor) -> int:
    """How like the stop's tensor this is, as an enum tcgd_likeness."""
    return _native.why_compare(_origins.key_of(tensor), _tensors.describe(tensor))
