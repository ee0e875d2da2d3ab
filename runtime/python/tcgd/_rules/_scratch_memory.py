"""`break graph`: a lasting tensor whose memory is scratch to another graph in the same pool.

A capture may be given memory that an earlier one has freed and still uses. That is no fault until the tensor is read
after the other graph's replay, and before it has been written again.
"""

import bisect
import itertools
from typing import Any, NamedTuple

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._model._calls import Frame
from tcgd._model._sites import Site
from tcgd._rules._graph_stop import report
from tcgd._source import _stacks
from tcgd._state import _process
from tcgd._tracking import _captures, _functions
from tcgd._tracking._captures import Capture, Output, Use


class _Loss(NamedTuple):
    output: Output
    owner: Capture
    overwriter: Capture
    replay: int
    version: int | None  # the output's, then


#: The outputs that another graph has overwritten, by the keys of their storages.
overwritten: dict[int, _Loss] = {}


def _find_victims(capture: Capture, others: list[Capture]) -> list[tuple[Output, Capture]]:
    """The other graphs' outputs whose memory this one uses for tensors of its own."""
    own = (region for region in capture.regions if region.in_pool and (region.is_new or not capture.is_watched))
    spans = sorted((region.address, region.address + region.size) for region in own)
    reach = list(itertools.accumulate((end for _, end in spans), max))
    victims = []
    for other in others:
        for output in other.outputs:
            region = output.region
            count = bisect.bisect_left(spans, (region.address + region.size,))
            if count and reach[count - 1] > region.address and capture.lasting(region.key) is None:
                victims.append((output, other))
    return victims


def _is_state(output: Output, owner: Capture) -> bool:
    """Whether its graph reads what the program has put there, as in an input that was allocated during the capture."""
    if not owner.replays and output.region.first_use is Use.READ:
        output.is_state = output.current_version() not in (None, output.version)
    return output.is_state


def _report(key: int, reader: str, before_replay: bool = False) -> None:
    output, owner, other, replay, version = overwritten.pop(key)
    if output.region.storage() is None or output.current_version() not in (None, version):
        return
    text = (
        f"{reader} reads {output.label} of graph {owner.number}, which replay {replay} of graph {other.number} has "
        "overwritten: the two share a pool"
    )
    stacks = {"overwriter": _stacks.describe(other.stack), "allocated": _stacks.describe(output.made_at)}
    report(owner.number, {"kind": "overwritten", "text": text}, output.probe, before_replay, **stacks)


def _key_of(tensor: torch.Tensor) -> int | None:
    """If it has been overwritten."""
    key = _torch.storage_key(tensor) if _native.is_ordinary(tensor) else None
    return key if key in overwritten else None


def check_inputs(frame: Frame) -> None:
    """A module is called outside every graph."""
    for role, tensor in frame.inputs if overwritten else ():
        if (key := _key_of(tensor)) is not None:
            _report(key, frame.call.site.name(role))


def check_caches(site: Site, module: torch.nn.Module) -> None:
    """A module's call is over. It has read what it computed during a capture, if it has not made that anew."""
    members = [*_torch.buffers_of(module).values(), *(value for _, value in site.own_attributes())]
    for key in map(_key_of, _tensors.within(members)) if _process.wants & _native.WANT_HAZARDS else ():
        output = overwritten[key].output if key in overwritten else None
        if key and output and output.maker is site and output.region.needed and not output.region.is_updated:
            _report(key, site.path or "the root module")


def check_gradients(parameters: list[torch.Tensor]) -> None:
    """An optimizer is about to update these."""
    for parameter in parameters if overwritten and not _captures.open_count else ():
        if parameter.grad is not None and (key := _key_of(parameter.grad)) is not None:
            _report(key, "the optimizer")


def _reads(name: str, effect: int, key: int, result: object) -> bool:
    """Whether an operation has read the elements of an argument, and not only its shape or its address."""
    if effect == _native.EFFECT_MAKES or name in _functions.ALLOCATING:
        return False
    if effect not in (_native.EFFECT_COMPUTES, _native.EFFECT_NOTED) or name in ("equal", "allclose"):
        return True
    return any(_key_of(tensor) != key for tensor in _tensors.within(result))


@_wrapping.shielded
def check_operation(function: object, effect: int, args: tuple[Any, ...], kwargs: object, result: object) -> None:
    """Code outside modules has run an operation."""
    name = _functions.name_of(function)
    is_write = effect in (_native.EFFECT_FILLS, _native.EFFECT_SCATTERS)
    target = _tensors.within(result if result is not None else args[:1]) if is_write else []
    given = args[:1] if name == "to" or name.rpartition("_")[2] == "as" else (args, kwargs)
    for tensor in _tensors.within(given) if not _captures.open_count else ():
        if (key := _key_of(tensor)) is None:
            continue
        if any(tensor is written for written in target):
            del overwritten[key]
        elif _reads(name, effect, key, result):
            _report(key, f"{name.strip('_')}()")


def before_replay(capture: Capture) -> None:
    states = {output for output in capture.outputs if _is_state(output, capture)}
    for key, loss in list(overwritten.items()):
        region = capture.lasting(key)
        if loss.owner is capture:
            is_read = loss.output in states
        else:
            is_read = region is not None and region.needed and region.first_use is not Use.WRITE
        if is_read:
            _report(key, f"graph {capture.number}", before_replay=loss.owner is capture)
        elif (
            loss.owner is capture or loss.output.region.storage() is None or (region and region.first_use is Use.WRITE)
        ):
            del overwritten[key]
    others = [other for _, other in _captures.live() if other is not capture and other.pool == capture.pool]
    numbers = [other.number for other in others]
    if capture.victims[0] != numbers:
        capture.victims = numbers, _find_victims(capture, others)
    for output, owner in capture.victims[1]:
        if output.region.storage() is not None and (owner.replays or _is_state(output, owner)):
            overwritten[output.region.key] = _Loss(
                output, owner, capture, capture.replays + 1, output.current_version()
            )
