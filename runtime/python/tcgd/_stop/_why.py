"""`why`: running again what has led to a stop, until the stop's tensor comes back and its origin is known."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._model import _registry, _sites
from tcgd._model._calls import Call, Frame
from tcgd._model._sites import Site
from tcgd._rerun import _apart, _replay
from tcgd._rerun._tracer import Finding
from tcgd._source import _lines, _origins
from tcgd._stop import _evidence, _search
from tcgd._stop._search import Probe, Search
from tcgd._tracking import _tape
from tcgd._tracking._tape import Entry, Kind

_OUTCOMES = "not-reproduced", "similar", "confirmed"
_UNKNOWN_CODE = "it has code outside modules that is not kept, such as a compiled function or an autograd.Function"


def _call_again(culprit: Frame, settings: _tape.Settings, search: Search) -> None:
    search.inputs = {key: role for role, tensor in culprit.inputs if (key := _origins.key_of(tensor))}
    _replay.call_again(culprit, settings)


def _replay_tape(targets: list[Entry], parameter: torch.Tensor | None, search: Search) -> None:
    replay, is_backward = _replay.Replay(targets), search.probe.role.startswith("grad")
    with _replay.without_reentrant_checkpoints() if is_backward else contextlib.nullcontext():
        for entry in replay.entries():
            _origins.assume_location(entry.stack)
            results = replay.run(entry)
            if entry.kind is Kind.OUTPUT:
                search.look_at(results)
            search.look_at(gradient for leaf, gradient in replay.gradients if leaf is parameter)
    if not search.match and replay.obstacles:
        raise _apart.Obstacle(next(iter(replay.obstacles.values())))
    if not search.match and is_backward and replay.has_unknown_code:
        raise _apart.Obstacle(_UNKNOWN_CODE)


def _update_again(optimizer: object, parameter: torch.Tensor, settings: _tape.Settings, search: Search) -> None:
    with contextlib.suppress(_search.Found), _apart.under(settings):
        search.look_at(_replay.update(optimizer, parameter))
    # These are not the update's own inputs, whatever the result is.
    search.match = min(search.match, _native.LIKENESS_IDENTICAL - 1)


def _probe_named(name: str, call: Call | None) -> Probe:
    sites = [*([call.site] if call else []), *_sites.by_number.values()]
    for site in sites:
        for role, member in site.probes:
            if site.name(role, member) == name:
                return Probe(name, site, role.partition(".")[0], member)
    return Probe(name, None, name.rpartition(":")[2].partition(".")[0], "")


def _parameter_of(probe: Probe) -> torch.Tensor | None:
    members = _registry.all_parameters()[0].values() if probe.role in ("grad", "param", "state") else ()
    prefix = probe.name.rpartition(":")[0] + ":"
    return next((tensor for site, name, tensor in members if site.name("", name) == prefix), None)


def _name_of(site: Site) -> str:
    return site.path or "the root module"


def _targets_of(probe: Probe, call: Call | None) -> tuple[str, list[Entry]]:
    """What the tape has that may give the stop's tensor, and a name for that."""
    if probe.role in ("in", "out", "buffer", "attr") and (entry := _tape.entry_of(call)) and entry.call:
        return _name_of(entry.call.site), [entry]
    step = [entry for entry in list(_tape.entries) if entry.step == _native.why_step()]
    if probe.site is _sites.script:
        return "the step", [entry for entry in step if entry.kind is Kind.OUTPUT and entry.subject == probe.name]
    kinds = (Kind.CALL, Kind.BACKWARD) if probe.role.startswith("grad") else (Kind.CALL,)
    return "the step", [entry for entry in step if entry.kind in kinds]


def _reruns(probe: Probe, culprit: Frame | None, call: Call | None) -> Iterator[tuple[str, Any, bool]]:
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


def _describe(result: _search.Result) -> dict[str, object]:
    names = sorted(set(map(_lines.text, filter(None, result.spoiled.values()))))
    if result.is_mended and not result.match:
        reason = "which was bad before the call, or had values that the fault depends on"
        return {"obstacle": f"it overwrites {names[0] if names else 'a tensor that it reads'}, {reason}"}
    return {"outcome": _OUTCOMES[result.match], "overwritten": names, "mended": result.is_mended}


def _investigate(culprit: Frame | None, call: Call | None) -> dict[str, object]:
    probe, stack = _probe_named(_native.why_open(), call), _native.stack()
    answer: dict[str, object] = {}
    best, finding = 0, Finding(None)
    for subject, work, needs_device in _reruns(probe, culprit, call) if probe.name else ():
        try:
            result = _search.run(probe, stack, work, needs_device)
        except _apart.Obstacle as obstacle:
            answer = answer or {"subject": _lines.text(subject), "obstacle": str(obstacle)}
            continue
        if result.match > best or not answer:
            best, finding, answer = result.match, result.finding, {"subject": _lines.text(subject), **_describe(result)}
        if best == _native.LIKENESS_IDENTICAL or (best and result.is_mended):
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
