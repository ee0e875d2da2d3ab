"""What can be run again: a call in progress, entries of the tape, and an update. It is all work for _apart.run()."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils import checkpoint

from tcgd import _torch
from tcgd._base import _objects, _tensors, _wrapping
from tcgd._model import _calls, _registry, _sites
from tcgd._model._calls import Frame
from tcgd._rerun import _apart
from tcgd._tracking import _autograd, _kept, _tape
from tcgd._tracking._kept import GoneError
from tcgd._tracking._tape import Entry, Kind, Value


def _callable_of(module: Any) -> Any:
    """Where the hooks have wrapped it, which is past any compiled code of the module's own."""
    return module if _wrapping.is_wrapped(type(module), "__call__") else getattr(module, _torch.CALL_IMPL)


def call_again(frame: Frame, settings: _tape.Settings, change: Callable[[Any], Any] = lambda given: given) -> Any:
    """Repeat a call that is in progress or has just ended. `change` may replace the pair of its args and kwargs."""
    module = frame.call.site.module
    if module is None or frame.start is None:
        raise _apart.Obstacle("its inputs are gone")
    args, kwargs = change(frame.start[:2])
    with _torch.no_dispatch_modes():
        torch.default_generator.set_state(frame.start[2].get_state())
    with _apart.under(settings._replace(with_grad=frame.with_grad)):
        return _callable_of(module)(*args, **kwargs)


@contextlib.contextmanager
def without_reentrant_checkpoints() -> Iterator[None]:
    """They refuse torch.autograd.grad(). The other kind computes the same, and saves as much memory."""
    kind: Any = checkpoint.CheckpointFunction
    reentrant, own = kind.apply, vars(kind).get("apply")

    def apply(function: Any, keeps_rng: bool, *args: Any) -> Any:
        has_gradient = any(isinstance(each, torch.Tensor) and each.requires_grad for each in args)
        if _calls.thread.is_apart and has_gradient and torch.is_grad_enabled():
            return checkpoint.checkpoint(function, *args, use_reentrant=False, preserve_rng_state=keeps_rng)
        return reentrant(function, keeps_rng, *args)

    kind.apply = apply
    try:
        yield
    finally:
        delattr(kind, "apply") if own is None else setattr(kind, "apply", own)


def _attribute_holding(tensor: torch.Tensor | None) -> tuple[Any, str] | None:
    """A module may hand the script a tensor this way, as with an auxiliary loss."""
    sites = _sites.every() if tensor is not None else ()
    return next(
        ((site.module, name) for site in sites for name, value in site.own_attributes() if value is tensor), None
    )


def _holder_of(value: Value) -> tuple[Any, str] | None:
    return None if isinstance(value.reference, int) or value.maker else _attribute_holding(value.reference())


def _check_weights(entry: Entry, module: torch.nn.Module) -> None:
    own = set(map(id, module.parameters()))
    for optimizer, number in list(_tape.updates.items()):  # type: ignore[no-untyped-call]
        if number > entry.number and not own.isdisjoint(map(id, _registry.parameters_of(optimizer))):
            raise GoneError("its weights have been updated since")


class Replay:
    """The tape's entries that some others depend on, and those. One whose inputs are gone is left out."""

    def __init__(self, targets: Iterable[Entry]) -> None:
        self.tape, self.targets = list(_tape.entries), list(targets)
        self.results: dict[Entry, list[torch.Tensor]] = {}
        self.tensors: dict[Value, torch.Tensor] = {}
        self.holders: dict[Value, tuple[Any, str] | None] = {}
        #: Why each entry that was left out could not be run.
        self.obstacles: dict[Entry, str] = {}
        #: It has taken a tensor as it was, since the tape lacks the code that computed it.
        self.has_unknown_code = False
        self.parameters = _registry.all_parameters()[0]
        #: The leaves to which the last backward pass would have added, with their gradients.
        self.gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []

    def _sources_of(self, entry: Entry, value: Value) -> list[Entry]:
        if value not in self.holders:
            self.holders[value] = _holder_of(value)
        if self.holders[value]:
            calls = (each for each in self.tape if each.kind is Kind.CALL and each.number < entry.number)
            return [each for each in calls if each.period == entry.period]
        # Running an earlier step again could give other values, so its copy serves unless the trail leads there.
        copy = value.copy if value.is_from_earlier and not value.requires_grad else None
        return [] if value.maker is None or (copy is not None and not _tensors.worst_in(copy)) else [value.maker]

    def entries(self) -> list[Entry]:
        needed, seen = list(self.targets), set(self.targets)
        for entry in needed:
            sources = {source for value in entry.inputs for source in self._sources_of(entry, value)} - seen
            needed += sources
            seen |= sources
        return sorted(needed, key=lambda entry: entry.number)

    def _original(self, value: Value) -> torch.Tensor:
        if isinstance(value.reference, int):
            tensor = self.parameters[value.reference][2] if value.reference in self.parameters else None
        elif value.copy is not None:
            copy, strides = value.copy, value.strides
            if copy.stride() == strides or 0 in strides:
                return copy.clone()
            return torch.empty_strided(copy.shape, strides, dtype=copy.dtype, device=copy.device).copy_(copy)
        else:
            tensor = value.reference()
        if tensor is None:
            raise GoneError(self.obstacles.get(value.maker, "one of its inputs is gone"))  # type: ignore[arg-type]
        if value.version not in (_tape.ANY_VERSION, _tensors.version_of(tensor)):
            raise GoneError("one of its inputs has been overwritten")
        return tensor if isinstance(value.reference, int) else tensor.detach()

    def _tensor_of(self, value: Value) -> torch.Tensor:
        made = self.results.get(value.maker, ())  # type: ignore[arg-type]
        if value.place < len(made):
            return made[value.place]
        holder = self.holders.get(value)
        anew = vars(holder[0]).get(holder[1]) if holder else None
        if isinstance(anew, torch.Tensor) and not isinstance(value.reference, int) and anew is not value.reference():
            return anew
        if value not in self.tensors:
            tensor = self._original(value)
            self.has_unknown_code |= value.is_computed and value.maker is None
            if value.requires_grad and not tensor.requires_grad:
                # The code may write to it in place, which a leaf does not allow.
                with torch.inference_mode(False), torch.enable_grad():
                    tensor = tensor.requires_grad_().clone()
            self.tensors[value] = tensor
        return self.tensors[value]

    def _backward(self, outputs: Any, seeds: Any, builds_graph: bool, inputs: Any) -> object:
        """It adds to no parameter's gradient, and keeps the graph for another pass."""
        roots = [output.grad_fn for output in outputs if output.grad_fn is not None]
        leaves = [node.variable for node in _autograd.reachable(roots) if hasattr(node, "variable")]
        wanted = leaves if inputs is None else inputs
        gradients = torch.autograd.grad(outputs, wanted, seeds, True, builds_graph, allow_unused=True) if wanted else ()
        self.gradients = list(zip(leaves, gradients, strict=True)) if inputs is None else []
        return gradients if inputs is not None else None

    def _function_of(self, entry: Entry) -> Callable[..., Any]:
        if entry.kind is Kind.BACKWARD:
            return self._backward
        if entry.kind is Kind.OUTPUT:
            return lambda tensor: tensor
        if entry.kind is Kind.OPERATION:
            return entry.subject  # type: ignore[no-any-return]
        module = entry.subject()
        if module is None:
            raise GoneError("the model is gone")
        _check_weights(entry, module)
        return _callable_of(module)  # type: ignore[no-any-return]

    def run(self, entry: Entry) -> list[torch.Tensor]:
        """It gives the entry's results, and none if it is left out."""
        self.gradients = []
        try:
            if entry.args is None or entry.kwargs is None:
                raise GoneError("its inputs are gone")
            function = self._function_of(entry)
            with _apart.own_work():
                args = [_kept.restore(value, self._tensor_of) for value in entry.args]
                kwargs = {name: _kept.restore(value, self._tensor_of) for name, value in entry.kwargs.items()}
        except GoneError as gone:
            self.obstacles[entry] = str(gone)
            return []
        with _torch.no_dispatch_modes():
            for generator, state in entry.generators:
                generator.set_state(state)
        with _apart.under(entry.settings):
            if entry.kind is Kind.CALL and entry.subject().training != entry.training:
                entry.subject().train(entry.training)
            result = function(*args, **kwargs)
        is_in_place = result is None and entry.kind is Kind.OPERATION
        self.results[entry] = _objects.tensors_in(args[:1] if is_in_place else result)
        return self.results[entry]


def _without_bad_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_bad_values(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_bad_values, value))
    if isinstance(value, torch.Tensor):
        return value.detach().nan_to_num(0, 0, 0) if value.is_floating_point() else value.clone()
    return value


def update(optimizer: Any, parameter: torch.Tensor) -> Iterator[torch.Tensor]:
    """Take one more step, for one parameter, on copies with 0 for their bad elements. It gives the copies."""
    if parameter.grad is None:
        raise _apart.Obstacle("the gradient is gone")
    with _apart.own_work():
        copy = torch.nn.Parameter(_without_bad_values(parameter))
        copy.grad = parameter.grad.detach().clone()
        state = collections.defaultdict(dict, {copy: _without_bad_values(optimizer.state.get(parameter, {}))})
    twin = object.__new__(type(optimizer))
    vars(twin).update({name: value for name, value in vars(optimizer).items() if name != "step"})
    groups = (group for group in optimizer.param_groups if any(each is parameter for each in group["params"]))
    vars(twin).update(param_groups=[{**next(groups), "params": [copy]}], state=state)
    # The hooks leave an update alone that another has started.
    _calls.thread.updating.append(optimizer)
    twin.step()
    return iter([copy, *_tensors.within(dict(state[copy]))])
