"""Handing a tensor to libtcgd and, if it stops there, adding what only Python knows."""

import contextlib
import inspect
import json
import linecache
import os
import struct
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence

import torch

from tcgd import _calls, _graph, _guest, _native, _process, _sites, _tensors, _trail, _why
from tcgd._calls import Call, Frame
from tcgd._sites import Site
from tcgd._trail import text as _text

_MAX_FRAMES = 100
_PLUMBING = os.path.join(_trail.TORCH, "nn", "modules", "module.py")
#: Other threads can run while `why` is being started, and their stops must wait for this one.
_lock = threading.RLock()


def reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


def observe(
    call: Call,
    probe: int,
    phase: int,
    tensor: torch.Tensor,
    flags: int = 0,
    replayable: bool = False,
    keys: Sequence[int] = (),
    op: dict[str, object] | None = None,
    maker: int | None = None,
) -> None:
    """Show a tensor to the rules.

    `replayable`: running the culprit again would make it. For a gradient, `keys` say where it goes, and `maker` is the
    site that is known to have spoiled it.
    """
    description = _tensors.describe(tensor)
    if _native.observe(probe, call.index, phase, call.caller, flags, description[0]):
        name_makers([] if maker is None else [maker])
        stop(call, tensor, replayable, keys, op)


def name_makers(sites: list[int]) -> None:
    _native.candidates(struct.pack(f"{len(sites)}i", *sites), len(sites))


def stop(
    call: Call | None = None,
    tensor: torch.Tensor | None = None,
    replayable: bool = False,
    keys: Sequence[int] = (),
    op: dict[str, object] | None = None,
) -> None:
    """Complete the open hit. It is committed whatever goes wrong here."""
    context: dict[str, object] = {"op": op} if op else {}
    frame = None
    try:
        culprit = _sites.by_number(_native.culprit())
        frame = _frame_of(culprit) if replayable else None
        context["replayable"] = frame is not None and frame.start is not None
        context["command"] = [_text(word) for word in sys.orig_argv]
        context["stack"] = _python_stack()
        context["modules"] = [
            {"path": link.site.path, "call": link.index, **_source(link.site)} for link in _chain(call)
        ]
        context["source"] = _source(culprit) if culprit else {}
        if tensor is not None and _process.wants & _native.WANT_OPS:
            # A loss that was already bad has the earlier cause.
            for key in (*map(_trail.key_of, (*_graph.thread.losses, tensor)), *keys):
                _native.op_blame(key)
        for site in dict.fromkeys([culprit, call.site if call else None]):
            if site is not None:
                _keep_tensors(site, site is culprit)
        with _guest.unseen():
            _keep("rng", _native.EVIDENCE_RNG, frame.start[2] if frame and frame.start else torch.get_rng_state())
    finally:
        commit(context, frame, call)


def commit(context: dict[str, object], culprit: Frame | None = None, call: Call | None = None) -> None:
    """Stop, and answer `why` for as long as the debugger asks."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
            stream.flush()
    with _lock:
        try:
            asked = _native.commit(json.dumps(context).encode())
            while asked:
                asked = _why.answer(culprit, call)
        except BaseException:
            # A signal that came during the stop is handled as soon as Python runs. The program gets that afterwards.
            while _native.answer(0, -1, b"a signal's handler raised an exception in the program"):
                pass
            raise
    _process.poll()


def _frame_of(site: Site | None) -> Frame | None:
    return next((frame for frame in reversed(_calls.thread.frames) if frame.call.site is site), None)


def _chain(call: Call | None) -> Iterator[Call]:
    while call is not None and call.site.number >= 0:
        yield call
        call = call.parent


def _python_stack() -> list[dict[str, object]]:
    """Innermost first."""
    stack: list[dict[str, object]] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if file.startswith(_trail.OURS) or file == _PLUMBING or len(stack) >= _MAX_FRAMES:
            continue
        stack.append(
            {
                "file": _text(file),
                "line": line,
                "function": _text(frame.f_code.co_name),
                "code": _text(linecache.getline(file, line or 0).strip()),
                "library": file.startswith((_trail.TORCH, "<eval_with_key")) or "torchinductor" in file,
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
    frame = _frame_of(site)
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
            for path, tensor in _tensors.find(value, role, []) if name not in _sites.BOOKKEEPING else ():
                _keep(site.name(path, name), kind, tensor)
