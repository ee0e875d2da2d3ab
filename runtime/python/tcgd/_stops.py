"""Handing a tensor to libtcgd and, if it stops there, adding what only Python knows."""

import contextlib
import inspect
import json
import linecache
import os
import sys
import traceback
from collections.abc import Iterator

import torch

from tcgd import _calls, _guest, _native, _sites, _tensors
from tcgd._calls import Call
from tcgd._sites import Site

_MAX_FRAMES = 100
_OURS = os.path.dirname(__file__) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PLUMBING = os.path.join(_TORCH, "nn", "modules", "module.py")


def observe(call: Call, probe: int, phase: int, tensor: torch.Tensor, flags: int = 0) -> None:
    description = _tensors.describe(tensor)
    if _native.observe(probe, call.index, phase, call.caller, flags, description[0]):
        stop(call)


def stop(call: Call | None = None) -> None:
    """Complete the open hit. It is committed whatever goes wrong here."""
    context: dict[str, object] = {}
    try:
        culprit = _sites.by_number(_native.culprit())
        context["stack"] = _python_stack()
        context["modules"] = [{"path": link.site.path, "call": link.index, **_source(link.site)} for link in _chain(call)]
        context["source"] = _source(culprit) if culprit else {}
        for site in dict.fromkeys([culprit, call.site if call else None]):
            if site is not None:
                _keep_tensors(site, site is culprit)
        with _guest.unseen():
            _keep("rng", _native.EVIDENCE_RNG, torch.get_rng_state())
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
                stream.flush()
    finally:
        _native.commit(json.dumps(context).encode())


def _text(text: str) -> str:
    return _native.encode(text).decode()


def _chain(call: Call | None) -> Iterator[Call]:
    while call is not None and call.site.number >= 0:
        yield call
        call = call.parent


def _python_stack() -> list[dict[str, object]]:
    """Innermost first."""
    stack: list[dict[str, object]] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if file.startswith(_OURS) or file == _PLUMBING or len(stack) >= _MAX_FRAMES:
            continue
        stack.append(
            {
                "file": _text(file),
                "line": line,
                "function": _text(frame.f_code.co_name),
                "code": _text(linecache.getline(file, line or 0).strip()),
                "library": file.startswith(_TORCH),
            }
        )
    return stack


def _source(site: Site) -> dict[str, object]:
    module = site.module
    if module is None:
        return {}
    source: dict[str, object] = {"class": _text(type(module).__name__)}
    forward = inspect.getattr_static(type(module), "forward", None)
    code = getattr(inspect.unwrap(forward), "__code__", None) if inspect.isfunction(forward) else None
    if code is not None and code.co_filename != _PLUMBING:
        source.update(file=_text(code.co_filename), line=code.co_firstlineno)
    return source


def _keep(name: str, kind: int, tensor: torch.Tensor, probe: int = -1) -> None:
    description = _tensors.describe(tensor)
    _native.evidence(_native.encode(name), kind, probe, description[0])


def _keep_tensors(site: Site, is_culprit: bool) -> None:
    frame = next((frame for frame in reversed(_calls.thread.frames) if frame.call.site is site), None)
    for role, tensor in frame.inputs if frame else ():
        _keep(site.name(role), _native.EVIDENCE_INPUT, tensor, site.probe(role) if is_culprit else -1)
    module = site.module
    if module is None:
        return
    for kind, role, members in (
        (_native.EVIDENCE_PARAMETER, "param", module._parameters),
        (_native.EVIDENCE_BUFFER, "buffer", module._buffers),
        (_native.EVIDENCE_ATTRIBUTE, "attr", vars(module)),
    ):
        for name, value in list(members.items()):
            if isinstance(value, torch.Tensor):
                _keep(site.name(role, name), kind, value)
