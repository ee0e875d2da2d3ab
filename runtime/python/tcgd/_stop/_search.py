"""Looking for a stop's tensor in a rerun."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import torch

from tcgd import _native, _torch
from tcgd._base import _objects, _tensors
from tcgd._model import _calls, _globals, _sites
from tcgd._model._sites import Site
from tcgd._rerun import _apart, _tracer
from tcgd._rerun._tracer import Finding
from tcgd._source import _origins, _stacks


class Probe(NamedTuple):
    name: str
    site: Site | None
    role: str  # without what follows a dot
    member: str


class Found(BaseException):
    """It ends a rerun that has no more to show."""


class Search(_tracer.Tracer):
    """It looks for the stop's tensor wherever the stop's probe would see one."""

    def __init__(self, probe: Probe, mended: Collection[int]) -> None:
        super().__init__(mended)
        self.probe, self.match, self.finding = probe, 0, Finding(None)
        #: The storages to which nothing may be written, since the first run has done so already.
        self.inputs: dict[int, str] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_storing = self.probe.name.endswith(_globals.WRITTEN) and self.calls and self.calls[-1][0] is self.probe.site
        operation = _origins.Operation(func, args, kwargs or {}) if self.inputs or is_storing else None
        written = operation.written() if operation else []
        if operation and written and is_storing:
            self.look_at(tensor for tensor in operation.read() if all(tensor is not each for each in written))
        for tensor in written:
            if role := self.inputs.get(_origins.key_of(tensor)):
                raise _apart.Obstacle(f"it overwrote its input `{role}` in place ({func})")
        return super().__torch_dispatch__(func, types, args, kwargs)

    def look_at(self, tensors: Iterable[torch.Tensor | None]) -> None:
        for tensor in tensors:
            with _apart.own_work():
                if tensor is not None and (match := _tracer.match(tensor)) > self.match:
                    self.match, self.finding = match, self.explain(tensor)
            if self.match == _native.LIKENESS_IDENTICAL:
                raise Found

    def _look_at_gradients(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            if tensor.requires_grad and not isinstance(tensor, torch.nn.Parameter):
                tensor.register_hook(lambda gradient: self.look_at([gradient]))  # type: ignore[no-untyped-call]

    def on_probe(self, site: Site, tensor: torch.Tensor) -> None:
        if site is self.probe.site:
            self._look_at_gradients([tensor]) if self.probe.role == "grad_out" else self.look_at([tensor])

    def on_call(self, call: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        site = _sites.known(module)
        role = self.probe.role if self.probe.site is not None and module is self.probe.site.module else ""
        if role == "in":
            self.look_at(_objects.tensors_in((args, kwargs)))
        elif role == "grad_in":
            self._look_at_gradients(_tensors.within((args, kwargs)))
            # The gradient of a view is what this call alone sends back, and the probe has seen that.
            views = {id(each): each.view_as(each) for each in args if type(each) is torch.Tensor and each.requires_grad}
            args = tuple(views.get(id(each), each) for each in args)
            self._look_at_gradients(views.values())
        self.calls.append((site, _torch.current_node()))
        try:
            with self.state.around_call(site):
                result = call(module, *args, **kwargs)
        finally:
            self.calls.pop()
        if role == "out":
            self.look_at(_objects.tensors_in((args, kwargs) if ":out.in" in self.probe.name else result))
        elif role == "grad_out":
            self._look_at_gradients(_tensors.within(result))
        elif role and self.probe.member == _globals.MEMBER:
            self.look_at(tensor for _, tensor in (site.reach.scanned() if site and site.reach else ()))
        elif role in ("buffer", "attr"):
            self.look_at(
                _tensors.within(
                    (_torch.buffers_of(module) if role == "buffer" else vars(module)).get(self.probe.member)
                )
            )
        return result


class Result(NamedTuple):
    match: int  # an enum tcgd_likeness
    finding: Finding
    spoiled: dict[int, str]  # as _spoiled.py gives them
    is_mended: bool  # those had 1 in their bad elements


def _run(probe: Probe, stack: _stacks.Stack, work: Callable[[Search], None], mended: Collection[int]) -> Result:
    search = _calls.thread.rerun_observer = Search(probe, mended)
    _origins.assume_location(stack)
    _native.why_follow(True)
    try:
        with search:
            work(search)
    except BaseException:
        # TorchScript turns Found into another exception, and what fails after a match does not matter.
        if not search.match:
            raise
    finally:
        _native.why_follow(False)
    return Result(search.match, search.finding, search.state.spoiled(), False)


def run(probe: Probe, stack: _stacks.Stack, work: Callable[[Search], None], needs_device: bool) -> Result:
    """If the trail ends at state that the first run may have spoiled, the work is done again with that mended."""
    first = _apart.run(functools.partial(_run, probe, stack, work, ()), needs_device)
    if not first.spoiled or (first.finding.origin and not first.finding.origin["inherited"]):
        return first
    again = _apart.run(functools.partial(_run, probe, stack, work, list(first.spoiled)), needs_device)
    match = min(again.match, _native.LIKENESS_IDENTICAL - 1) if again.finding.origin else 0
    return Result(match, again.finding, first.spoiled, True)
