"""Running each operation of a rerun in float64 too, on shadows of its tensors.

The program's code sees only the ordinary results, so its dtypes, branches, indices and random numbers are the same for
both. A shadow is dropped at a module's boundary, so the error at the next one is that of the code between the two.
"""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._rerun import _boundaries, _unfused
from tcgd._rerun._boundaries import Place
from tcgd._source._origins import Operation

#: The least rounding can move their results by a whole step, so those are taken as they are.
_STEPPED = frozenset("round floor ceil trunc frac sign sgn fmod remainder floor_divide heaviside histc".split())  # noqa: SIM905


def _is_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and _boundaries.is_comparable(tensor)


def _capacity_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _is_stepped(operation: Operation) -> bool:
    name = operation.name.rstrip("_")
    return name in _STEPPED or "quantize" in name or operation.kwargs.get("rounding_mode") is not None


class Shadows(_boundaries.Walk):
    def __init__(self) -> None:
        super().__init__()
        #: By storage, its dtype and all its elements in float64. Views of a tensor thus share its shadow.
        self.shadows = WeakIdKeyDictionary()

    def _shadow_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        dtype, flat = self.shadows.get(tensor.untyped_storage(), (None, None))  # type: ignore[no-untyped-call]
        if dtype != tensor.dtype or flat.numel() != _capacity_of(tensor):
            return None
        return torch.as_strided(flat, tensor.shape, tensor.stride(), tensor.storage_offset())

    def _add_shadow(self, tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.detach().as_strided([_capacity_of(tensor)], [1], 0).to(torch.float64, copy=True)
        self.shadows[tensor.untyped_storage()] = tensor.dtype, flat
        return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _drop_shadow(self, tensor: torch.Tensor) -> None:
        if _native.is_ordinary(tensor):
            self.shadows.pop(tensor.untyped_storage(), None)  # type: ignore[no-untyped-call]

    def _widen(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            shadow = self._shadow_of(value) if _is_float(value) else None
            return value.detach().to(torch.float64, copy=True) if shadow is None else shadow
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        return [self._widen(item) for item in value] if isinstance(value, list | tuple) else value

    def _run_wide(self, operation: Operation) -> tuple[list[torch.Tensor] | None, bool]:
        """Its results in float64, or None; and whether it should have had some."""
        written = operation.written()
        if _boundaries.draws_random_numbers(operation) or _is_stepped(operation) or not all(map(_is_float, written)):
            return None, False
        # An extension's kernel may take any memory for its own dtype, and may have effects.
        if operation.func.namespace != "aten":
            return None, True
        for tensor in written:
            if self._shadow_of(tensor) is None:
                self._add_shadow(tensor)
        try:
            if unfused := _unfused.form_of(operation):
                return unfused({name: self._widen(value) for name, value in operation.given().items()}), True
            kwargs = {name: self._widen(value) for name, value in operation.kwargs.items()}
            return _tensors.within(operation.func(*self._widen(operation.args), **kwargs)), True
        except RuntimeError:
            return None, True

    def run(self, operation: Operation) -> Any:
        # In inference mode a composite operator arrives whole, and its schema does not say whether it copies.
        if torch.is_inference_mode_enabled() and hasattr(operation.func, "decompose"):
            with self:
                result = operation.func.decompose(*operation.args, **operation.kwargs)
            if result is not NotImplemented:
                return result
        if not operation.makes_values:
            return super().run(operation)
        with _torch.no_dispatch_modes():
            wide, is_expected = self._run_wide(operation)
        result = super().run(operation)
        results = _tensors.within(result)
        if wide is None:
            for tensor in operation.written():
                self._drop_shadow(tensor)
            if is_expected and any(map(_is_float, results + operation.written())):
                self.outcome.gaps.setdefault(self.callers[-1], f"{operation.func} cannot be run in float64")
            return result
        given = {_torch.storage_key(tensor) for _, tensor in operation.arguments if _is_float(tensor)}
        with _torch.no_dispatch_modes():
            for tensor, exact in zip(results, wide, strict=False):
                if _is_float(tensor) and tensor.shape == exact.shape and _torch.storage_key(tensor) not in given:
                    shadow = self._add_shadow(tensor)
                    shadow.copy_(exact.where(~exact.isnan(), shadow) if _unfused.form_of(operation) else exact)
        return result

    def see(self, place: Place, tensor: torch.Tensor) -> None:
        shadow = self._shadow_of(tensor) if _is_float(tensor) else None
        if shadow is None:
            return
        if finding := _boundaries.judge(_native.RULE_AGAINST_FLOAT64, place, self.outcome.epsilon, tensor, shadow):
            self.outcome.findings.append(finding)
        # Other parts of the storage may be on their way to other boundaries.
        if tensor.numel() < _capacity_of(tensor) and 0 not in tensor.stride():
            with torch.inference_mode(shadow.is_inference()):
                shadow.copy_(tensor.detach())
        else:
            self._drop_shadow(tensor)
