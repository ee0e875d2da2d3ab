"""Stopping at an uncaught exception. Its traceback holds all that is needed, so nothing is kept for it."""

import re
import traceback
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._model import _sites
from tcgd._model._calls import Frame
from tcgd._source import _lines, _tracebacks
from tcgd._state import _process
from tcgd._stop import _debugger, _events, _evidence
from tcgd._tracking import _autograd, _overwrites

_MAX_MESSAGE, _MAX_TENSORS = 2000, 32
_INDEX_DTYPES = torch.int64, torch.int32, torch.int16
#: PyTorch's ways of giving a bad index, and the size that it has to be below.
_BAD_INDEX = re.compile(
    r"(?i)(?:\b(?:index|target) (?=\S+ (?:is )?out of)|of input takes value |out of DATA bounds, id=)"
    r"(?P<value>-?\d{1,18})\b"
    r"(?:.*(?: size |valid range \[0, |axis_dim=)(?P<size>\d{1,18})\b)?"
)
_BAD_ROW = "index out of range in self"


def is_in_model(error: BaseException) -> bool:
    """Whether it comes from a module's call or from backward."""
    chain = _tracebacks.causes(error)
    return any(_tracebacks.calls(each) or _tracebacks.passes_through(each, _torch.RUN_BACKWARD) for each in chain)


def _message_of(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).partition(": ")[2].strip()


def _describe(name: str, tensor: torch.Tensor) -> dict[str, object]:
    shape = list(map(int, tensor.shape))
    return {"name": _lines.text(name), "dtype": str(tensor.dtype).removeprefix("torch."), "shape": shape}


def _operands(error: BaseException) -> _tensors.Named:
    """What the failed expression names. The arguments with which PyTorch starts a backward pass tell nothing."""
    entries = _tracebacks.without_hooks(error)
    is_engine = not entries or entries[-1].tb_frame is _tracebacks.passes_through(error, _torch.RUN_BACKWARD)
    return [] if is_engine else _tracebacks.operands(entries[-1])


def _tensors_at(operands: _tensors.Named, frame: Frame | None) -> _tensors.Named:
    """The module's inputs, then the operands; each under its probe's name if it has one."""
    inputs: _tensors.Named = []
    names: dict[int, str] = {}
    if frame is not None:
        site = frame.call.site
        inputs = [(site.name(role), tensor) for role, tensor in frame.inputs]
        names = {id(tensor): name for name, tensor in reversed(inputs)}
        for role, table in ("param", _torch.parameters_of), ("buffer", _torch.buffers_of):
            members = {} if site.module is None else table(site.module)
            names |= {id(tensor): site.name(role, name) for name, tensor in members.items()}
    named = {id(tensor): (names.get(id(tensor), name), tensor) for name, tensor in inputs + operands}
    return [(name, tensor) for name, tensor in named.values() if not tensor.is_nested][:_MAX_TENSORS]


def _find_bad_index(error: BaseException, operands: _tensors.Named) -> dict[str, object] | None:
    """The element that the message is about. Any other tensor than an operand may hold that value by chance."""
    tables = [tensor.shape for _, tensor in operands if tensor.is_floating_point() and tensor.dim()]
    if match := _BAD_INDEX.search(_message_of(error)[:_MAX_MESSAGE]):
        bound = size = int(match["size"]) if match["size"] else None
    elif _BAD_ROW in _message_of(error) and len(tables) == 1:
        # An embedding takes rows. Any other operation may have been given any dimension.
        size = tables[0][0] if _tracebacks.passes_through(error, "embedding") or len(tables[0]) == 1 else None
        bound = max(tables[0]) if size is None else size
    else:
        return None
    for name, tensor in reversed(operands):
        if tensor.dtype not in _INDEX_DTYPES or (plain := _tensors.readable(tensor)) is None:
            continue
        values = plain.cpu().flatten().long()
        is_bad = values == int(match["value"]) if match else values < 0
        is_beyond = is_bad if bound is None else is_bad | (values >= bound)
        if len(places := (is_bad if match else is_beyond).nonzero()):
            first = int(places[0])
            element = {"first_index": first, "value": int(values[first]), "count": int(is_beyond.sum()), "size": size}
            return _describe(name, tensor) | element
    return None


def _find_overwritten(error: BaseException) -> _overwrites.Finding | None:
    if (backward := _tracebacks.passes_through(error, _torch.RUN_BACKWARD)) is None:
        return None
    outputs = backward.f_locals[backward.f_code.co_varnames[0]]
    nodes = (_autograd.node_of(output) if isinstance(output, torch.Tensor) else output.node for output in outputs)
    return _overwrites.explain(str(error), [node for node in nodes if node is not None])


def _phase_of(error: BaseException) -> int:
    if _tracebacks.passes_through(error, _torch.RUN_BACKWARD):
        return _native.BACKWARD
    return _native.OPTIMIZER if _tracebacks.passes_through(error, "step") else _native.FORWARD


def _explain(
    exception: dict[str, Any],
    error: BaseException,
    tensors: _tensors.Named,
    operands: set[int],
    site: _sites.Site | None,
) -> None:
    if _native.has_faulted():
        exception["rows"] = vars(site.module).get("num_embeddings") if site and site.module is not None else None
        return
    exception["tensors"] = [_describe(*named) for named in tensors]
    if index := _find_bad_index(error, [(name, tensor) for name, tensor in tensors if id(tensor) in operands]):
        exception["index"] = index
    own = index["name"] if index else tensors[0][0] if tensors else None
    for name, tensor in tensors:
        _evidence.keep(name, _native.EVIDENCE_VALUE if name == own else _native.EVIDENCE_INPUT, tensor)
    if site is not None:
        _evidence.keep_members(site, but=[tensor for _, tensor in tensors])


def stop(raised: BaseException) -> None:
    """A library may have raised its own exception from the one that tells what went wrong."""
    error = next((each for each in reversed(_tracebacks.causes(raised)) if is_in_model(each)), raised)
    frame = next(reversed(_tracebacks.calls(error)), None)
    operands = _operands(error)
    tensors = _tensors_at(operands, frame)
    # A launcher imports PyTorch too, and raises when its children have failed.
    if (_process.has_board is None and not tensors) or not _debugger.poll():
        return
    # A bad value that a device has yet to report came first.
    _events.drain(_events.PATIENCE)
    message = _lines.text(_lines.without_secrets(_message_of(error))[:_MAX_MESSAGE])
    exception: dict[str, Any] = {"type": _lines.text(type(error).__qualname__), "message": message}
    site = frame.call.site.number if frame else _native.SITE_SCRIPT
    if finding := _find_overwritten(error):
        site, tensors = _autograd.span_of(finding.saver)[2], []
        exception["overwritten"] = {
            "node": _lines.text(finding.saver.name()),
            "name": _lines.text(finding.name) or None,
            "changed_at": finding.stacks,
            "inferred": finding.is_inferred,
        }
    elif frame is None and _phase_of(error) != _native.FORWARD:
        site = _native.SITE_UNKNOWN
    with _process.stop_lock:
        if not _native.exception(site, _phase_of(error)):
            return
        context: dict[str, object] = {"exception": exception}
        try:
            culprit = _sites.by_number.get(_native.culprit())
            _evidence.describe(context, frame.call if frame else None, culprit, _tracebacks.stack_of(error))
            with _torch.no_dispatch_modes():
                _explain(exception, error, tensors, {id(tensor) for _, tensor in operands}, culprit)
        finally:
            _debugger.commit(context, error=error)
