"""`break graph`: a result or a gradient that the program takes for its own, and that the next replay overwrites."""

import gc
import sys
import traceback
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors, _variables, _wrapping
from tcgd._model import _registry
from tcgd._rules._graph_stop import report
from tcgd._source import _lines, _liveness, _stacks
from tcgd._tracking import _captures
from tcgd._tracking._captures import Capture, Output, Region

#: An output whose holders grow over this many replays in a row is being collected, in whatever structure.
_SURE_GROWTH = 8
#: The parameters whose gradients an update has used, by identity. Each has the graph that has since overwritten that,
#: if one has, and the gradient's probe.
_used: dict[int, tuple[Capture, str] | None] = {}


@dataclass(eq=False)
class _Caller:
    """One of the program's functions that has been on the stack at a graph's replay."""

    code: CodeType
    #: Its variables that had one of the graph's tensors at the first replay. They name the static tensors on purpose.
    static: set[str]
    #: Where it stood at the last replay, and the function that it had called there.
    offset: int
    callee: CodeType | None
    #: How often it has come from one offset to another.
    visits: Counter[tuple[int, int]] = field(default_factory=Counter)


def _count_holders(output: Output) -> int:
    tensor, storage = output.tensor(), output.region.storage()
    return (0 if tensor is None else sys.getrefcount(tensor)) + (_torch.storage_use_count(storage) if storage else 0)


def _is_collected(region: Region) -> bool:
    """Whether one list or dictionary has the same part of this memory twice."""
    aliases = [item for item in gc.get_objects() if type(item) is torch.Tensor and region.holds(item)]
    offsets = {id(alias): alias.storage_offset() for alias in aliases}
    for holder in gc.get_referrers(*aliases):
        items = holder if type(holder) in (list, deque) and holder is not aliases else ()
        if type(holder) is dict and not any(isinstance(key, str) and key.isidentifier() for key in holder):
            items = holder.values()
        if any(count > 1 for count in Counter(offsets[id(item)] for item in items if id(item) in offsets).values()):
            return True
    return False


def check_collections(capture: Capture, before_replay: bool) -> None:
    """Look for an output of which the program keeps one more alias after each replay."""
    for output in [output for output in capture.outputs if not output.is_reported]:
        holders = _count_holders(output)
        output.growth = output.growth + 1 if holders > output.holders > 0 else 0
        output.holders = holders
        searches = output.growth == 2 and output.searches < 3
        output.searches += searches
        if output.growth >= _SURE_GROWTH or (searches and _is_collected(output.region)):
            output.is_reported = True
            text = (
                f"the program keeps {output.label} from each replay, but all of those are one memory, which replay "
                f"{capture.replays - output.growth + 2} has already overwritten; keep a clone() instead"
            )
            report(capture.number, {"kind": "overwritten", "text": text}, output.probe, before_replay)


def _results_in(frame: FrameType, capture: Capture) -> dict[str, Region]:
    """The variables whose tensors each replay overwrites."""
    found = {}
    for name, value in _variables.of(frame).items():
        region = capture.region_of(value) if type(value) is torch.Tensor else None
        if region is not None and region.is_result():
            found[name] = region
    return found


def _check_caller(capture: Capture, caller: _Caller, frame: FrameType) -> None:
    """Both calls must give the program a result. After a bare replay it reads a static tensor for the new values."""
    code, results = caller.code, _results_in(frame, capture)
    assigned = _liveness.assigned_next(code, caller.offset)
    taken = {results[name] for name in assigned & results.keys() - caller.static}
    if taken and _liveness.discards_result(code, frame.f_lasti):
        taken &= {results[name] for name in _liveness.loaded_next(code, frame.f_lasti) & caller.static & results.keys()}
    for name, region in results.items():
        if region in taken and name not in caller.static and _liveness.surely_reads(code, frame.f_lasti, name):
            caller.static.add(name)
            text = (
                f"`{_lines.text(name)}` and the next replay's result are one tensor, so the replay overwrites it "
                "before the program reads it; keep a clone() instead"
            )
            earlier = _stacks.describe([(code, caller.offset)])
            report(capture.number, {"kind": "aliased", "text": text}, region.name, True, taken=earlier)
            return


def check_variables(capture: Capture) -> None:
    """Look for a variable that has the last replay's result, and will be read after this one."""
    callee = None
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        code = frame.f_code
        if not code.co_filename.startswith((_lines.OURS, _torch.FOLDER)):
            caller = capture.callers.get(id(code))
            if caller is None:
                capture.callers[id(code)] = _Caller(code, set(_results_in(frame, capture)), frame.f_lasti, callee)
            else:
                caller.visits[caller.offset, frame.f_lasti] += 1
                # A loop does the same each time, so it is looked at ever more rarely.
                if caller.callee is callee and caller.visits[caller.offset, frame.f_lasti].bit_count() == 1:
                    _check_caller(capture, caller, frame)
                caller.offset, caller.callee = frame.f_lasti, callee
        callee = code


@_wrapping.shielded
def note_gradients(gradients: object) -> None:
    """A capture has computed these with torch.autograd.grad(), as make_graphed_callables does."""
    if capture := _captures.current():
        capture.gradients.update(map(_identity, filter(_native.is_ordinary, _tensors.within(gradients))))


def _identity(tensor: torch.Tensor) -> tuple[int, int]:
    return _torch.storage_key(tensor), tensor.data_ptr()


def _trained() -> Iterator[tuple[str, torch.Tensor]]:
    """The parameters whose gradients matter, with the probes of those. A graphed function may be in no known model."""
    members, trained = _registry.all_parameters()
    for identity, (site, name, parameter) in members.items():
        if identity in trained or not trained:
            yield site.name("grad", name), parameter
    for node, _ in () if trained else getattr(_torch.current_node(), "next_functions", ()):
        if isinstance(getattr(node, "variable", None), torch.nn.Parameter):
            yield "", node.variable


def _has_buffer_of(capture: Capture, leaf: torch.Tensor) -> bool:
    gradient = leaf.grad
    return gradient is not None and _native.is_ordinary(gradient) and _identity(gradient) in capture.gradients


def _report_gradient(capture: Capture, probe: str, before_replay: bool) -> None:
    text = (
        f"{probe or 'the gradient of a parameter'} is the graph's own buffer, so a replay overwrites what it holds, "
        "and the new gradient is then added to itself; set it to None between backward passes, or to a clone() after "
        "the first"
    )
    report(capture.number, {"kind": "aliased", "text": text}, probe, before_replay)


def check_gradients(capture: Capture) -> None:
    """Autograd takes over the first gradient that it is given, which a replay in a later backward pass overwrites."""
    for probe, leaf in _trained() if capture.gradients and _torch.in_backward() else ():
        if not leaf.is_leaf or leaf.grad is None:
            _used.pop(id(leaf), None)
        elif _has_buffer_of(capture, leaf):
            if id(leaf) not in _used:
                _report_gradient(capture, probe, before_replay=True)
                return
            _used[id(leaf)] = _used[id(leaf)] or (capture, probe)


def before_update(parameters: list[torch.Tensor]) -> None:
    """A gradient that has served its update may be spoiled, as a critic's is, as long as no other update uses it."""
    spoiled = [(_used.get(id(parameter)), parameter) for parameter in parameters]
    _used.update(dict.fromkeys(map(id, parameters)))
    for loss, parameter in spoiled:
        if loss is not None and _has_buffer_of(loss[0], parameter):
            _report_gradient(*loss, before_replay=False)
            return
