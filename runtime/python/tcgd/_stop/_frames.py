"""The Python frames of a stop, and the tensors that can be reached from them."""

import contextlib
import inspect
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from tcgd import _native, _torch
from tcgd._base import _objects, _tensors
from tcgd._model import _calls, _registry, _sites
from tcgd._source import _definitions, _lines, _tracebacks
from tcgd._stop import _evidence

_HIDDEN = _lines.OURS, nn.Module.__call__.__code__.co_filename


class Frames(NamedTuple):
    stack: list[tuple[FrameType, int]]  # outermost first, each with its line
    culprit: int  # the index of the culprit's
    calls: list[_calls.Frame]  # that are in progress, or were when an exception was raised
    lost: Sequence[str] = ()  # the variables of a `forward` that has returned
    returned: _calls.Frame | None = None  # its call, if that still has its inputs


def _arguments(module: nn.Module, call: _calls.Frame | None) -> dict[str, object]:
    if call is None or call.start is None:
        return {}
    args, kwargs = call.start[:2]
    with contextlib.suppress(TypeError, ValueError):
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)
    return {"args": args, "kwargs": kwargs}


def _add_frame(
    stack: list[tuple[FrameType, int]], place: _lines.Line, names: dict[str, Any], variables: dict[str, Any]
) -> None:
    """Make one up. It leads back to its makers' frames, so a variable that held it there would make a cycle."""
    file, line, function = place
    code = compile("\n" * (line - 1) + "__import__('sys')._getframe()", file, "eval")
    stack.append((eval(code.replace(co_name=function), names, variables), line))


def _add_forward(stack: list[tuple[FrameType, int]], module: nn.Module, call: _calls.Frame | None) -> list[str]:
    """Add a frame at the `def` of a forward that has returned. It gives the variables which that lacks."""
    _, file, line = _definitions.of(module)
    function, variables = inspect.unwrap(module.forward), {"self": module} | _arguments(module, call)
    names = getattr(function, "__globals__", None) or vars(sys.modules["__main__"])
    _add_frame(stack, (file or "<forward>", line or 1, "forward"), names, variables)
    code = getattr(function, "__code__", None)
    return [name for name in (code.co_varnames + code.co_cellvars if code else ()) if name not in variables]


def find(error: BaseException | None) -> Frames:
    """Those of the open hit. A stop that tcgd's own thread has taken up gets the main thread's."""
    if error is not None:
        stack = [(entry.tb_frame, entry.tb_lineno) for entry in _tracebacks.without_hooks(error)]
    else:
        stack = list(traceback.walk_stack(sys._getframe()))[::-1]
    if all(frame.f_code.co_filename.startswith(_HIDDEN) for frame, _ in stack):
        stack = list(traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0)))[::-1]
    stack = [(frame, line) for frame, line in stack if not frame.f_code.co_filename.startswith(_HIDDEN)]
    calls = list(_calls.thread.frames) if error is None else _tracebacks.calls(error)
    site = _sites.by_number.get(_native.culprit())
    module = site.module if site else None
    if module is not None:
        own = [index for index, (frame, _) in enumerate(stack) if frame.f_locals.get("self") is module]
        if own:
            return Frames(stack, own[-1], calls)
        call = next((each for each in reversed(calls) if each.call.site is site), None)
        lost = _add_forward(stack, module, call)
        return Frames(stack, len(stack) - 1, calls, lost, call)
    programs = [
        index for index, (frame, _) in enumerate(stack) if not frame.f_code.co_filename.startswith(_torch.FOLDER)
    ]
    if not programs:
        main = vars(sys.modules["__main__"])
        _add_frame(stack, ("<script>", 1, "<module>"), main, main)
    return Frames(stack, programs[-1] if programs else len(stack) - 1, calls)


def _follow(value: Any, path: str) -> object:
    """What keys, indices and attributes lead to, joined by dots. None of the program's code is run."""
    for key in filter(None, path.split(".")):
        items = value if isinstance(value, dict) else _objects.member(value, "data")
        if isinstance(value, list | tuple) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        elif isinstance(items, dict) and (found := [item for own, item in dict.items(items) if str(own) == key]):
            value = found[0]
        elif isinstance(value, tuple) and key in getattr(type(value), "_fields", ()):
            value = getattr(value, key)
        else:
            value = value.grad if isinstance(value, torch.Tensor) and key == "grad" else _objects.member(value, key)
    return value


def _probed(frames: Frames, pattern: str) -> Iterator[tuple[str, torch.Tensor]]:
    """All that is alive and has a probe's name."""
    for call in reversed(frames.calls):
        site = call.call.site
        yield from ((site.name(role), tensor) for role, tensor in call.inputs)
        for held in call.objects:
            if pattern.startswith(site.name(held.path) + "."):
                yield from _tensors.find(_follow(held.value, pattern.removeprefix(site.name(held.path))), pattern, [])
    yield from _registry.named_tensors()
    for site in _sites.every():
        for name, value in site.own_attributes():
            yield from ((site.name(role, name), tensor) for role, tensor in _tensors.find(value, "attr", []))


def keep_requested(frames: Frames, scopes: Iterator[Mapping[str, object]], pattern: str) -> None:
    """Add the tensor that a pattern names to the hit. A probe's name wins over a variable's, and that over a match."""
    probed = [named for named in _probed(frames, pattern) if _native.matches(pattern, named[0]) or named[0] == pattern]
    variable, _, path = pattern.partition(".")
    values = (_follow(scope[variable], path) for scope in scopes if variable in scope)
    named = [(pattern, value) for value in values if isinstance(value, torch.Tensor)]
    for name, tensor in ([each for each in probed if each[0] == pattern] + named + probed)[:1]:
        _evidence.keep(name, _native.EVIDENCE_REQUESTED, tensor)
