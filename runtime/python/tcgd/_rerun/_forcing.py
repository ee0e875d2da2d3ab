"""A rerun in which each tensor at a module's boundary is measured against the reference's, and then takes its values.

No error builds up that way, so each distance is what one module's own code has added.
"""

import collections
import math
from collections.abc import Mapping
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._model import _sites
from tcgd._rerun import _apart, _boundaries
from tcgd._rerun._boundaries import Measure, Place
from tcgd._rerun._tracer import Operand, operand_of

#: So many tensors that are too far off are kept, to see how much they move in a second rerun.
_MAX_SUSPECTS = 16
_MASK_VALUE = torch.finfo(torch.float16).min


def _distance(tensor: torch.Tensor, other: torch.Tensor) -> float:
    """Relative to the second, over the elements that are finite in both."""
    apart, size = ((each.nan_to_num(0, 0, 0)).norm().item() for each in (tensor - other, other))
    return float(apart / size) if size else math.inf if apart else 0


def _can_write(tensor: torch.Tensor) -> bool:
    repeats = any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return not (repeats or (tensor.is_cpu and tensor.untyped_storage().is_shared()))


class Forcing(_boundaries.Walk):
    """Given the suspects of a first rerun, it rounds the reference's values at random, and measures against those."""

    def __init__(self, count: int, first: Mapping[int, Operand] | None = None) -> None:
        super().__init__()
        self.first, self.generator = first, torch.Generator("cpu").manual_seed(0)
        self.numbers: dict[str, list[int]] = collections.defaultdict(list)
        for number in reversed(range(count)):
            self.numbers[_native.own_error_name(number)].append(number)
        #: For each call in progress, whether all that its own code has been handed was the reference's.
        self.is_isolated = [True]

    def _measure(self, place: Place, tensor: torch.Tensor, is_isolated: bool) -> torch.Tensor | None:
        """It gives the values that the tensor is to have."""
        numbers = self.numbers.get(_sites.by_number[place.site].name(place.role))
        number = numbers.pop() if numbers else -1
        wanted = torch.empty(tensor.shape, dtype=torch.float64, device="cpu")
        if not _native.own_error_read(number, _tensors.describe(wanted)):
            return None
        values, epsilon = tensor.detach().cpu().double(), torch.finfo(tensor.dtype).eps
        if self.first is None:
            error = _distance(values, wanted)
            self.outcome.measures[number] = Measure(error, is_isolated)
            if error > _native.own_error_allowed(self.outcome.epsilon) and len(self.outcome.suspects) < _MAX_SUSPECTS:
                self.outcome.suspects[number] = operand_of(tensor)
        else:
            if number in self.first:
                self.outcome.measures[number] = Measure(_distance(values, self.first[number].tensor().double()), True)
            noise = torch.rand(wanted.shape, generator=self.generator, dtype=torch.float64, device="cpu") - 0.5
            wanted *= 1 + max(epsilon, self.outcome.epsilon) * noise
        return wanted.to(tensor)

    def _force(self, place: Place, tensor: torch.Tensor, is_isolated: bool) -> bool:
        """It gives whether the tensor now has no error that has built up."""
        with _boundaries.unseen():
            if not (_boundaries.is_comparable(tensor) and tensor.is_floating_point()):
                return not (tensor.is_complex() or tensor.is_floating_point())
            is_mask = tensor.float().max().item() <= 0 and tensor.float().min().item() <= _MASK_VALUE
            wanted = None if is_mask else self._measure(place, tensor, is_isolated)
            if wanted is None or torch.equal(wanted.float(), tensor.float()):
                return is_mask or wanted is not None
            if not _can_write(tensor):
                return False
        # In place, since the code may count on two tensors being one. The rerun's guard sees the write, and undoes it.
        with _apart.own_work(), torch.no_grad(), _torch.no_function_modes():
            tensor.data.copy_(wanted)
        return True

    def enter(self, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # The outermost call's inputs have been compared already.
        inputs = _tensors.find_inputs(args, kwargs) if len(self.callers) > 1 else []
        forced = [self._force(place._replace(role=role), tensor, self.is_isolated[-1]) for role, tensor in inputs]
        self.is_isolated.append(all(forced))
        return args, kwargs

    def leave_call(self, place: Place, result: object) -> None:
        # A child that has raised has left its flag.
        is_isolated = self.is_isolated[len(self.callers)]
        del self.is_isolated[len(self.callers) :]
        outputs = _tensors.find(result, "out", [])
        forced = [self._force(place._replace(role=role), tensor, is_isolated) for role, tensor in outputs]
        self.is_isolated[-1] &= all(forced)
