"""Probing each module's inputs and outputs, by wrapping nn.Module._call_impl."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tcgd import _calls, _gradients, _guest, _native, _parameters, _process, _sites, _stops, _tensors
from tcgd._calls import Call, Frame

_is_compiling = torch.compiler.is_compiling


def wrap_call(call_impl: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_impl)
    @_guest.never_compiled
    def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return call_impl(self, *args, **kwargs)
        frames = _calls.thread.frames
        depth = len(frames)
        try:
            _enter(frames, self, args, kwargs)
            result = call_impl(self, *args, **kwargs)
            if len(frames) > depth:
                _leave(frames, result)
            return result
        finally:
            del frames[depth:]

    return call


def _is_scaffolding(module: nn.Module) -> bool:
    """Whether PyTorch made this module for its own use: a compiler's graph, or DataParallel's copy."""
    fx = sys.modules.get("torch.fx")
    if fx is not None and isinstance(module, fx.GraphModule):
        return "compile_subgraph_reason" in vars(module) or "dynamo_compile_id" in module.meta
    return bool(vars(module).get("_is_replica"))


@_guest.shielded
def _enter(frames: list[Frame], module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if _guest.is_tracing() or not _process.is_observed():
        return
    parent = frames[-1].call if frames else None
    site = _sites.known(module)
    if site is None and not _is_scaffolding(module):
        site = _sites.adopt(module, parent and parent.site)
    # A wrapper has the site of the module inside it, and the outermost takes the probes.
    if site is None or (parent and parent.site is site and frames[-1].module is not module):
        return
    recomputing = _guest.in_backward()
    if parent is None and not recomputing:
        _native.set_threads(torch.get_num_threads())
        if _native.outermost(site.number):
            _stops.stop()

    caller = parent.site.number if parent else _native.SITE_UNKNOWN if recomputing else _native.SITE_SCRIPT
    inputs = _tensors.find(args[0] if len(args) == 1 else args, "in", [])
    if kwargs:
        _tensors.find(kwargs, "in", inputs)
    call = Call(site, _native.enter(site.number), caller, parent)
    frame = Frame(call, module, _native.BACKWARD if recomputing else _native.FORWARD, inputs)
    frames.append(frame)
    for role, tensor in inputs:
        _stops.observe(call, site.probe(role), frame.phase, tensor)
    _gradients.begin(frame)


@_guest.shielded
def _leave(frames: list[Frame], result: object) -> None:
    if not _process.is_observed():
        return
    frame = frames[-1]
    outputs = _tensors.find(result, "out", [])
    for role, tensor in outputs:
        _stops.observe(frame.call, frame.call.site.probe(role), frame.phase, tensor)
    _gradients.end(frame, outputs, frames[-2] if len(frames) > 1 else None)
    if len(frames) == 1 and frame.phase == _native.FORWARD:
        _parameters.observe_on_request(gradients=False)
