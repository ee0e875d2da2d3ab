"""Completing an open hit, and stopping there."""

from collections.abc import Sequence

import torch

from tcgd import _native, _torch
from tcgd._model import _calls, _sites
from tcgd._model._calls import Call
from tcgd._source import _origins, _stacks
from tcgd._state import _process
from tcgd._stop import _debugger, _evidence
from tcgd._tracking import _autograd, _captures, _provenance, _tape


def stop(
    call: Call | None = None,
    tensor: torch.Tensor | None = None,
    replayable: bool = False,
    keys: Sequence[int] = (),
    op: dict[str, object] | None = None,
    is_input: bool = False,
) -> None:
    """Complete a hit at which the program still stands. It is committed whatever goes wrong here."""
    context: dict[str, object] = {"op": op} if op else {}
    frame, facts = None, 0
    try:
        culprit = _sites.by_number.get(_native.culprit())
        if _native.is_complete():
            frame = _evidence.frame_of(culprit)
            call = next((each.call for each in _calls.thread.frames if frame and each.call.parent is frame.call), None)
            return
        if _native.is_assembled():
            _evidence.describe(context, None, culprit, _autograd.stack())
            return
        if is_input and tensor is not None:
            facts, made_by = _provenance.describe_input(tensor, culprit is _sites.script)
            context |= {"op": made_by} if made_by else {}
        frame = _evidence.frame_of(culprit) if replayable else None
        facts |= _native.STOP_REPLAYABLE if frame and frame.start else 0
        if frame and frame.start and _process.wants & _native.WANT_GIVENS:
            with _torch.no_dispatch_modes():
                start = [(torch.default_generator, frame.start[2].get_state())]
            facts |= _native.STOP_HAS_DRAWN * _tape.has_drawn_since(start)
        _evidence.describe(context, call, culprit, _autograd.stack())
        if tensor is not None and _process.wants & _native.WANT_OPS:
            # A loss that was already bad has the earlier cause.
            for key in (*map(_origins.key_of, (*_autograd.thread.state.losses, tensor)), *keys):
                _native.op_blame(key)
        for site in dict.fromkeys([culprit, call.site if call else None]):
            if site is not None:
                _evidence.keep_inputs(site, site is culprit)
                unchanged = _evidence.unchanged_attributes(site, call, is_late=False) if site is culprit else ()
                _evidence.keep_members(site, site is culprit, unchanged=unchanged)
        _evidence.weigh_globals(culprit)
        if replayable and not is_input and call is not None and call.site is culprit:
            _evidence.keep_fused_children(call.site)
        with _torch.no_dispatch_modes():
            rng = frame.start[2].get_state() if frame and frame.start else torch.get_rng_state()
            _evidence.keep("rng", _native.EVIDENCE_RNG, rng)
    finally:
        _debugger.commit(context, frame, call, facts)


def stop_late(number: int) -> None:
    """Complete a hit at an event that the program has gone past."""
    if _native.is_complete():
        _debugger.commit({})
        return
    earlier = _stacks.find(number)
    call = earlier.call if earlier else None
    context: dict[str, object] = {"op": earlier.op} if earlier and earlier.op else {}
    facts = earlier.facts if earlier else 0
    try:
        # The culprit's call is over, so the outermost call around it has to answer for it.
        if _process.wants & _native.WANT_GIVENS and not _captures.open_count and (entry := _tape.entry_of(call)):
            facts |= _native.STOP_HAS_DRAWN * _tape.has_drawn_since(entry.generators)
        _native.candidates(earlier.producers if earlier else ())
        culprit = _sites.by_number.get(_native.culprit())
        _evidence.describe(context, call, culprit, earlier.stack if earlier else [])
        context["freed"] = _captures.describe_lost(number)
        for site in dict.fromkeys([culprit, call.site if call else None]):
            if site is not None:
                # A replay writes without counting a version.
                is_stamped = site is culprit and number not in _stacks.captured
                unchanged = _evidence.unchanged_attributes(site, call, is_late=True) if is_stamped else ()
                _evidence.keep_members(site, site is culprit, unchanged=unchanged, is_late=True)
        _evidence.weigh_globals(culprit)
        if call is not None and call.site is culprit:
            _evidence.keep_fused_children(call.site)
    finally:
        _debugger.commit(context, call=call, facts=facts)
