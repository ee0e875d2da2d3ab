"""`break divergence --against`: holding each outermost call, and each replay, against a second run of it.

The second run comes first, apart from the program, since only then are caches and weights as the call will find them.
"""

import dataclasses
import functools
import random
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _objects, _scratch, _tensors
from tcgd._model import _calls, _registry, _sites, _structure
from tcgd._model._calls import Frame
from tcgd._model._sites import Site
from tcgd._rerun import _apart, _boundaries, _float64, _replay
from tcgd._rerun._boundaries import Finding, Outcome, Place, Walk
from tcgd._source import _lines
from tcgd._state import _process
from tcgd._stop import _debugger, _events, _evidence
from tcgd._tracking import _captures, _tape
from tcgd._tracking._captures import Capture

_EAGER, _FLOAT64, _RERUN = _native.RULE_AGAINST_EAGER, _native.RULE_AGAINST_FLOAT64, _native.RULE_AGAINST_RERUN
_SCRIPT = _sites.script.number
_RANDOM = "it draws random numbers, which compiled code and graphs draw in their own way"
_Work = Callable[[Walk], None]
#: The modules that a compiled function calls from outside every module. No hook may see those calls.
_in_compiled_functions: set[Site] = set()
#: The outermost modules whose eager code has been run apart.
_repeated: set[Site] = set()


def _note_gap(site: Site, reason: str) -> None:
    _native.against_gap(site.probe("out"), _lines.text(reason))


def note_compiled_call(site: Site | None = None) -> None:
    """The rule may be set after the compilation, so this is called again for each outermost call."""
    _in_compiled_functions.update([site] if site else [])
    while _in_compiled_functions and _process.wants & _native.WANT_AGAINST:
        _note_gap(_in_compiled_functions.pop(), "a compiled function calls it; compile the module in its place")


def _walk(make: Callable[[], Walk], work: _Work, python_state: Any) -> Outcome:
    if python_state != random.getstate():  # a forked child seeds it anew
        random.setstate(python_state)
    walk = _calls.thread.rerun_observer = make()
    with walk:
        work(walk)
    return walk.outcome


def walk_apart(make: Callable[[], Walk], work: _Work) -> Outcome:
    walk = functools.partial(_walk, make, work, random.getstate())
    return _apart.run(walk, torch.cuda.is_initialized())  # type: ignore[no-untyped-call]


def _run_apart(site: Site, make: Callable[[], Walk], work: _Work) -> Outcome | None:
    try:
        outcome = walk_apart(make, work)
    except _apart.Obstacle as obstacle:
        _note_gap(site, str(obstacle))
        return None
    for number, reason in outcome.gaps.items():
        _note_gap(site if number == _SCRIPT else _sites.by_number.get(number, site), reason)
    return outcome


def _backward(walk: Walk, frame: Frame, result: object, leaves: list[torch.Tensor]) -> None:
    """The program's gradient is yet to be computed, so a fixed random one is sent back."""
    outputs = [each for each in _objects.tensors_in(result) if each.grad_fn is not None]
    parts = _structure.parts_of(frame.call.site.module)  # type: ignore[arg-type]
    own = {id(each) for part in parts for each in _torch.parameters_of(part).values()}
    weights = [named for key, named in _registry.all_parameters()[0].items() if key in own and named[2].requires_grad]
    wanted = [tensor for _, _, tensor in weights] + leaves
    if not (outputs and wanted):
        return
    with _boundaries.unseen():
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(each.shape, generator=generator, device="cpu").to(each) for each in outputs]
    gradients = torch.autograd.grad(outputs, wanted, seeds, retain_graph=True, allow_unused=True)
    for (site, name, _), gradient in zip(weights, gradients, strict=False):
        walk.show(Place(site.number, "grad", 0, site.number, name), gradient)


def call_again(frame: Frame, settings: _tape.Settings, walk: Walk) -> None:
    leaves: list[torch.Tensor] = []

    def cut_off(tensor: torch.Tensor) -> torch.Tensor:
        """From the program's graph. The code may write to it in place, which a leaf does not allow."""
        leaves.append(tensor.detach().requires_grad_())
        return leaves[-1].clone()

    change = functools.partial(_boundaries.replace_tensors, replace=cut_off, made={})
    if not isinstance(walk, _boundaries.Repetition):
        _replay.call_again(frame, settings, change)
        return
    with _replay.without_reentrant_checkpoints():
        result = _replay.call_again(frame, settings, change)
        with _apart.under(settings._replace(autocast=[])):
            _backward(walk, frame, result, leaves)


def _stop(kind: int, finding: Finding, probe: int, capture: Capture | None) -> None:
    assert finding.pair is not None
    place, frames = finding.place, _calls.thread.frames
    is_current = capture is None and bool(frames) and frames[0].call.site.number == place.site
    moment = (
        frames[0].call.index if is_current else place.call,
        *((capture.number, capture.replays) if capture else (0, 0)),
    )
    with _torch.no_dispatch_modes():
        actual, reference = (_tensors.describe(operand.tensor()) for operand in finding.pair)
    if _native.against_hit(kind, probe, place.culprit, moment, finding.error, finding.allowed, actual, reference):
        context: dict[str, object] = {}
        try:
            _evidence.describe(context, _calls.innermost(), _sites.by_number.get(place.culprit), _native.stack())
        finally:
            _debugger.commit(context)


def _report(kind: int, outermost: Site, findings: Iterable[Finding], capture: Capture | None = None) -> None:
    """Every error is counted before the stop, which may end the program."""
    hits = []
    for finding in findings:
        place = finding.place
        site = _sites.by_number.get(place.site)
        probe = site.probe(place.role, place.member) if site else -1
        is_wanted = _native.against_note(kind, probe, place.culprit, finding.error)
        if finding.pair and is_wanted:
            hits.append((finding, probe))
        elif finding.pair and site and kind != _FLOAT64:
            _note_gap(outermost, f"{site.name(place.role, place.member)} differs, and the rule leaves that out")
    if hits:
        _events.drain(_events.PATIENCE)  # what a device has found came earlier
        _stop(kind, *hits[0], capture)


def is_lazy(module: torch.nn.Module) -> bool:
    members = (each for part in _structure.parts_of(module) for each in _torch.parameters_of(part).values())
    return any(map(torch.nn.parameter.is_lazy, members))


def _before_outermost(frame: Frame) -> None:
    site, work = frame.call.site, functools.partial(call_again, frame, _tape.settings())
    note_compiled_call()
    _repeated.update([site] if any(map(_native.against_is_due, (_FLOAT64, _RERUN))) else [])
    if _native.against_is_due(_FLOAT64) and (outcome := _run_apart(site, _float64.Shadows, work)):
        _report(_FLOAT64, site, outcome.findings)
    if _native.against_is_due(_RERUN):
        first = _run_apart(site, functools.partial(_boundaries.Repetition, None), work)
        again = functools.partial(_boundaries.Repetition, first)
        if first and (outcome := _run_apart(site, again, work)):
            _report(_RERUN, site, outcome.findings)
    if _native.against_is_due(_EAGER):
        frame.eager = _run_apart(site, functools.partial(Walk, 1), work)


def _copy_in_graph(capture: Capture, place: Place, tensors: _tensors.Named) -> None:
    """The graph reuses its memory, so each replay has to copy what is to be compared after it."""
    for role, tensor in tensors:
        if tensor.is_cuda and _boundaries.is_comparable(tensor):
            capture.copies[place._replace(role=role)] = _scratch.copy(tensor)


def before_call(frames: list[Frame]) -> None:
    frame, thread = frames[-1], _calls.thread
    module = frame.call.site.module
    if module is None or frame.phase != _native.FORWARD:
        return
    if _torch.current_transform() is not None:
        if len(frames) == 1:
            _note_gap(frame.call.site, "it is called inside a function transform, such as vmap")
    elif capture := _captures.current():
        is_unjudged = len(frames) == 1 and frame.call.site not in _repeated
        if is_unjudged and any(map(_native.against_has_rule, (_FLOAT64, _RERUN))):
            _note_gap(frame.call.site, "it runs in a graph, and had no eager call before that")
        if not capture.managed and _native.against_has_rule(_EAGER):
            site, caller = frame.call.site.number, frame.call.caller
            capture.is_prepared_in_graph |= len(frames) == 1 and capture.has_other_work
            frame.eager = Place(site, "", capture.call_counts[site], caller)
            capture.call_counts[site] += 1
            _copy_in_graph(capture, frame.eager, frame.inputs)
    elif len(frames) == 1 and not (thread.is_dummy_run or frame.is_dry_run or is_lazy(module)):
        _before_outermost(frame)


def _compare(site: Site, eager: Outcome, actual: Iterable[tuple[Place, torch.Tensor]]) -> list[Finding]:
    """Up to the first tensor that differs."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    findings = []
    with _boundaries.unseen():
        for place, tensor in actual:
            if tensor is _scratch.NO_ROOM:
                _note_gap(site, "the GPU had no room for copies of its tensors")
                break
            reference = eager.values[place].tensor() if place in eager.values else None
            is_given = place.culprit == _SCRIPT
            if reference is None or not (is_given or tensor.is_floating_point()):
                continue
            finding = _boundaries.judge(_RERUN if is_given else _EAGER, place, eager.epsilon, tensor, reference)
            if tensor.shape != reference.shape:
                _note_gap(site, "its eager run gives a tensor of another shape")
                break
            if finding and finding.pair and (is_given or eager.is_random):
                _note_gap(site, "the graph computes its inputs" if is_given else _RANDOM)
                break
            findings += [finding] if finding and not is_given else []
            if finding and finding.pair:
                break
    return findings


def after_call(frame: Frame, outputs: _tensors.Named) -> None:
    site, eager = frame.call.site, frame.eager
    if isinstance(eager, Outcome):
        named = ((role, tensor) for role, tensor in outputs if _boundaries.is_comparable(tensor))
        actual = [(Place(site.number, role, 0, site.number), tensor) for role, tensor in named]
        _report(_EAGER, site, _compare(site, eager, actual))
    elif capture := _captures.current():
        _copy_in_graph(capture, eager._replace(culprit=site.number), outputs)


def _run_captured(entries: list[_tape.Entry], walk: Walk) -> None:
    replay = _replay.Replay([])
    for entry in entries:
        # A graph reads the weights as they are at the replay, however often they have been updated.
        replay.run(dataclasses.replace(entry, number=sys.maxsize))
        if replay.obstacles:
            raise _apart.Obstacle(next(iter(replay.obstacles.values())))


def before_replay(capture: Capture) -> None:
    capture.eager = None
    if capture.managed or not capture.calls or _calls.thread.is_apart or not _native.against_is_due(_EAGER):
        return
    site = capture.calls[0].call.site
    if not capture.call_counts:
        _note_gap(site, "its graph was captured before the rule was set")
    elif capture.ends_inside:
        _note_gap(site, "its graph ends inside the call")
    else:
        capture.eager = _run_apart(site, Walk, functools.partial(_run_captured, capture.calls))


def after_replay(capture: Capture) -> None:
    site, eager, capture.eager = capture.calls[0].call.site, capture.eager, None
    # Calls are paired by their order, which says nothing if one run has more of them.
    paired = (
        each for each in capture.copies.items() if eager.counts[each[0].site] == capture.call_counts[each[0].site]
    )
    findings = _compare(site, eager, paired)
    if capture.is_prepared_in_graph and findings and findings[-1].pair:
        _note_gap(site, "the graph does other work before the call, which its eager run lacks")
        findings.pop()
    _report(_EAGER, site, findings, capture)
