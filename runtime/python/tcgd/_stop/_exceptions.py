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
_BAD_INDEX = re.compile(
    r"(?i)\b(?:index|target) (?P<value>-?\d+) (?:is )?out of (?:bounds|range)(?:.* size (?P<size>\d+))?"
)
#: These give no value, and allow no negative index.
_BAD_ROW = re.compile(r"index out of range in self|Class values must be|Index \d+ of input takes value")


def is_in_model(error: BaseException) -> bool:
    """Whether it comes from a module's call or from backward."""
    chain = _tracebacks.causes(error)
    return any(_tracebacks.calls(each) or _tracebacks.passes_through(each, _torch.RUN_BACKWARD) for each in chain)


def _message_of(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).partition(": ")[2]
    return _lines.text(text.strip()[:_MAX_MESSAGE])


def _describe(name: str, tensor: torch.Tensor) -> dict[str, object]:
    shape = [] if tensor.is_nested else list(map(int, tensor.shape))
    return {"name": _lines.text(name), "dtype": str(tensor.dtype).removeprefix("torch."), "shape": shape}


def _tensors_at(error: BaseException, frame: Frame | None) -> _tensors.Named:
    """The module's inputs, then what the failed expression names; each under its probe's name if it has one."""
    entries = _tracebacks.without_hooks(error)
    operands = _tracebacks.operands(entries[-1]) if entries else []
    inputs = [(frame.call.site.name(role), tensor) for role, tensor in frame.inputs] if frame else []
    module = frame.call.site.module if frame else None
    names = {id(tensor): name for name, tensor in reversed(inputs)}
    for role, table in (
        (("param", _torch.parameters_of), ("buffer", _torch.buffers_of)) if frame and module is not None else ()
    ):
        names |= {id(tensor): frame.call.site.name(role, name) for name, tensor in table(module).items() if frame}
    named = {id(tensor): (names.get(id(tensor), name), tensor) for name, tensor in inputs + operands}
    return list(named.values())[:_MAX_TENSORS]


def _size_for(error: BaseException, tensors: _tensors.Named) -> int | None:
    """The number of classes, or else of the rows in the only table."""
    classes = _tracebacks.entries(error)[-1].tb_frame.f_locals.get("num_classes")
    rows = {len(tensor) for _, tensor in tensors if tensor.is_floating_point() and tensor.dim()}
    if "Class values" in str(error):
        return classes if isinstance(classes, int) else None
    return rows.pop() if len(rows) == 1 else None


def _find_bad_index(error: BaseException, tensors: _tensors.Named) -> dict[str, object] | None:
    """The element that the message is about. The failed expression's own operands come last, and are asked first."""
    match = _BAD_INDEX.search(message := _message_of(error))
    size = int(match["size"]) if match and match["size"] else None
    if not match and (not _BAD_ROW.search(message) or (size := _size_for(error, tensors)) is None):
        return None
    for name, tensor in reversed(tensors):
        plain = _tensors.readable(tensor) if tensor.dtype in _INDEX_DTYPES else None
        values = (torch.zeros(0, dtype=torch.int64, device="cpu") if plain is None else plain).cpu().flatten()
        is_named = values == int(match["value"]) if match else (values < 0) | (values >= (size or 0))
        if is_named.any():
            first = int(is_named.nonzero()[0])
            count = int((is_named if size is None else is_named | (values >= size)).sum())
            return _describe(name, tensor) | {
                "first_index": first,
                "value": int(values[first]),
                "count": count,
                "size": size,
            }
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
    exception: dict[str, Any], error: BaseException, tensors: _tensors.Named, site: _sites.Site | None
) -> None:
    if _native.has_faulted():
        exception["rows"] = vars(site.module).get("num_embeddings") if site and site.module is not None else None
        return
    exception["tensors"] = [_describe(*named) for named in tensors]
    if index := _find_bad_index(error, tensors):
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
    tensors = _tensors_at(error, frame)
    # A launcher imports PyTorch too, and raises when its children have failed.
    if (_process.has_board is None and not tensors) or not _debugger.poll():
        return
    # A bad value that a device has yet to report came first.
    _events.drain(_events.PATIENCE)
    exception: dict[str, Any] = {"type": _lines.text(type(error).__qualname__), "message": _message_of(error)}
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
                _explain(exception, error, tensors, culprit)
        finally:
            _debugger.commit(context, error=error)
