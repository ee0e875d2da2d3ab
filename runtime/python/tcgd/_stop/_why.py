"""`why`: running again what has led to a stop, until the stop's tensor comes back and its origin is known."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from tcgd import _native, _torch
from tcgd._base import _objects, _tensors
from tcgd._model import _calls, _globals, _registry, _sites
from tcgd._model._calls import Call, Frame
from tcgd._model._sites import Site
from tcgd._rerun import _apart, _replay, _tracer
from tcgd._rerun._tracer import Finding
from tcgd._source import _lines, _origins, _stacks
from tcgd._stop import _evidence
from tcgd._tracking import _tape
from tcgd._tracking._tape import Entry, Kind

_OUTCOMES = "not-reproduced", "similar", "confirmed"


class _Probe(NamedTuple):
    name: str
    site: Site | None
    role: str  # without what follows a dot
    member: str


class _Found(BaseException):
    """It ends a rerun that has no more to show."""


class _Search(_tracer.Tracer):
    """It looks for the stop's tensor wherever the stop's probe would see one."""

    def __init__(self, probe: _Probe) -> None:
        super().__init__()
        self.probe, self.match, self.finding = probe, 0, Finding(None)
        #: The storages to which nothing may be written, since the first run has done so already.
        self.inputs: dict[int, str] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in _origins.Operation(func, args, kwargs or {}).written() if self.inputs else ():
            if role := self.inputs.get(_origins.key_of(tensor)):
                raise _apart.Obstacle(f"it overwrote its input `{role}` in place ({func})")
        return super().__torch_dispatch__(func, types, args, kwargs)

    def look_at(self, tensors: Iterable[torch.Tensor | None]) -> None:
        for tensor in tensors:
            with _apart.own_work():
                if tensor is not None and (match := _tracer.match(tensor)) > self.match:
                    self.match, self.finding = match, self.explain(tensor)
            if self.match == _native.LIKENESS_IDENTICAL:
                raise _Found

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


def _search(probe: _Probe, stack: _stacks.Stack, work: Callable[[_Search], None]) -> tuple[int, Finding]:
    search = _calls.thread.rerun_observer = _Search(probe)
    _origins.assume_location(stack)
    _native.why_follow(True)
    try:
        with search:
            work(search)
    except BaseException:
        # TorchScript turns _Found into another exception, and what fails after a match does not matter.
        if not search.match:
            raise
    finally:
        _native.why_follow(False)
    return search.match, search.finding


def _call_again(culprit: Frame, settings: _tape.Settings, search: _Search) -> None:
    module = culprit.call.site.module
    if module is None or culprit.start is None:
        raise _apart.Obstacle("its inputs are gone")
    args, kwargs, rng = culprit.start
    with _torch.no_dispatch_modes():
        torch.default_generator.set_state(rng.get_state())
    search.inputs = {key: role for role, tensor in culprit.inputs if (key := _origins.key_of(tensor))}
    with _apart.under(settings._replace(with_grad=culprit.with_grad)):
        getattr(module, _torch.CALL_IMPL)(*args, **kwargs)


def _replay_tape(targets: list[Entry], parameter: torch.Tensor | None, search: _Search) -> None:
    replay = _replay.Replay(targets)
    for entry in replay.entries():
        _origins.assume_location(entry.stack)
        results = replay.run(entry)
        if entry.kind is Kind.OUTPUT:
            search.look_at(results)
        search.look_at(gradient for leaf, gradient in replay.gradients if leaf is parameter)
    if not search.match and replay.obstacles:
        raise _apart.Obstacle(next(iter(replay.obstacles.values())))


def _update_again(optimizer: object, parameter: torch.Tensor, settings: _tape.Settings, search: _Search) -> None:
    with contextlib.suppress(_Found), _apart.under(settings):
        search.look_at(_replay.update(optimizer, parameter))
    # These are not the update's own inputs, whatever the result is.
    search.match = min(search.match, _native.LIKENESS_IDENTICAL - 1)


def _probe_named(name: str, call: Call | None) -> _Probe:
    sites = [*([call.site] if call else []), *_sites.by_number.values()]
    for site in sites:
        for role, member in site.probes:
            if site.name(role, member) == name:
                return _Probe(name, site, role.partition(".")[0], member)
    return _Probe(name, None, name.rpartition(":")[2].partition(".")[0], "")


def _parameter_of(probe: _Probe) -> torch.Tensor | None:
    members = _registry.all_parameters()[0].values() if probe.role in ("grad", "param", "state") else ()
    prefix = probe.name.rpartition(":")[0] + ":"
    return next((tensor for site, name, tensor in members if site.name("", name) == prefix), None)


def _name_of(site: Site) -> str:
    return site.path or "the root module"


def _targets_of(probe: _Probe, call: Call | None) -> tuple[str, list[Entry]]:
    """What the tape has that may give the stop's tensor, and a name for that."""
    if probe.role in ("in", "out", "buffer", "attr") and (entry := _tape.entry_of(call)) and entry.call:
        return _name_of(entry.call.site), [entry]
    step = [entry for entry in list(_tape.entries) if entry.step == _native.why_step()]
    if probe.site is _sites.script:
        return "the step", [entry for entry in step if entry.kind is Kind.OUTPUT and entry.subject == probe.name]
    kinds = (Kind.CALL, Kind.BACKWARD) if probe.role.startswith("grad") else (Kind.CALL,)
    return "the step", [entry for entry in step if entry.kind in kinds]


def _reruns(probe: _Probe, culprit: Frame | None, call: Call | None) -> Iterator[tuple[str, Any, bool]]:
    """The cheapest first: what is run again, the work, and whether that needs a device."""
    uses_cuda, parameter = torch.cuda.is_initialized(), _parameter_of(probe)  # type: ignore[no-untyped-call]
    if probe.role in ("param", "state"):
        optimizer = _registry.optimizer_of(parameter)
        if parameter is not None and optimizer is not None:
            yield "the update", functools.partial(_update_again, optimizer, parameter, _tape.settings()), uses_cuda
        return
    if culprit is not None and culprit.start is not None:
        yield _name_of(culprit.call.site), functools.partial(_call_again, culprit, _tape.settings()), False
    subject, targets = _targets_of(probe, call)
    if targets:
        # Where there is a GPU, autograd has threads for it, and refuses to work in a forked child.
        needs_device = uses_cuda or (probe.role.startswith("grad") and torch.cuda.device_count() > 0)
        yield subject, functools.partial(_replay_tape, targets, parameter), needs_device


def _investigate(culprit: Frame | None, call: Call | None) -> dict[str, object]:
    probe, stack = _probe_named(_native.why_open(), call), _native.stack()
    answer: dict[str, object] = {}
    best, finding = 0, Finding(None)
    for subject, work, needs_device in _reruns(probe, culprit, call) if probe.name else ():
        try:
            match, found = _apart.run(functools.partial(_search, probe, stack, work), needs_device)
        except _apart.Obstacle as obstacle:
            reason = _lines.text(_lines.without_arguments(str(obstacle)))
            answer = answer or {"subject": _lines.text(subject), "obstacle": reason}
            continue
        if match > best or not answer:
            best, finding, answer = match, found, {"subject": _lines.text(subject), "outcome": _OUTCOMES[match]}
        if best == _native.LIKENESS_IDENTICAL:
            break
    site = _sites.by_number.get(finding.site) if finding.site is not None else None
    if site is not None:
        answer |= {"module": _lines.text(site.path), "source": _evidence.source_of(site)}
    with _torch.no_dispatch_modes():
        for number, operand in enumerate(finding.operands):
            _evidence.keep(f"<origin>:in.{number}", _native.EVIDENCE_OPERAND, operand.tensor())
    answer |= {name: value for name, value in (("origin", finding.origin), ("call", finding.call)) if value}
    return answer or {"obstacle": "its inputs are gone"}


def answer(culprit: Frame | None, call: Call | None) -> bool:
    """Answer the debugger, and wait at the stop. It returns whether that asks again."""
    return _native.reply(json.dumps(_investigate(culprit, call)))
