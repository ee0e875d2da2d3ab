"""What each of PyTorch's functions does with its arguments, as far as following a NaN needs to know."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tcgd import _native, _torch
from tcgd._base import _wrapping

_MAX_KNOWN = 8192


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Their results hold whatever the memory did.
ALLOCATING = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
#: Given a NaN, they put it where a mask says.
SELECTING = _names("where masked_fill masked_fill_ masked_scatter masked_scatter_ index_fill index_fill_ __setitem__")
#: They take values in from outside PyTorch.
IMPORTING = _names("tensor as_tensor asarray new_tensor")
_REDUCING = _names("sum mean prod var std norm vector_norm dist dot mm bmm matmul __matmul__ linear einsum logsumexp")
_EFFECTS = {
    _native.EFFECT_INERT: _names(
        f"""__get__ __delete__ __len__ __hash__ __dir__ size dim ndimension numel nelement stride element_size
        is_contiguous is_floating_point get_device requires_grad_ retain_grad register_hook backward detach_
        unsqueeze_ squeeze_ t_ transpose_ as_strided_ share_memory_ device record_stream
        {_torch.INERT_FUNCTIONS}"""
    ),
    _native.EFFECT_MAKES: _names(
        "view count_nonzero nonzero argwhere where unique unique_consecutive nanmedian __getitem__"
    ),
    _native.EFFECT_NOTED: ALLOCATING | {"set_"},
    _native.EFFECT_FILLS: _names(
        f"""copy_ fill_ zero_ normal_ uniform_ random_ bernoulli_ exponential_ constant_ kaiming_uniform_
        {_torch.FILLING_FUNCTIONS}"""
    ),
    _native.EFFECT_SCATTERS: _names(
        """__setitem__ __set__ index_put_ index_copy_ index_add_ index_fill_ index_reduce_ put_ scatter_ scatter_add_
        scatter_reduce_ masked_scatter_ fill_diagonal_ resize_ resize_as_"""
    ),
    _native.EFFECT_UPDATES: _names("__iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ifloordiv__ __imod__ __ipow__"),
    _native.EFFECT_TO_NUMBER: _names("item tolist __float__"),
    _native.EFFECT_TO_TEXT: _names("__repr__ __str__ __format__"),
    _native.EFFECT_EXPORTS: _names("numpy __array__ __dlpack__ __bool__"),
}
#: Of the functions met so far.
effects: dict[object, int] = {}
#: What is to be called in place of some functions.
replacements: dict[object, Callable[..., Any]] = {}


def name_of(function: object) -> str:
    """Such as `div`, also for the operator torch.ops.aten.div.Tensor."""
    return str(getattr(function, "__name__", type(function).__name__)).partition(".")[0]


def attribute_of(function: object) -> str:
    """The attribute of a tensor that a `__get__` or `__set__` is for."""
    return name_of(getattr(function, "__self__", None))


def is_loss(name: str) -> bool:
    return name.endswith("_loss") or "cross_entropy" in name or name == "kl_div"


def reduces(name: str) -> bool:
    """Whether one NaN among its inputs spoils what it makes of all the others."""
    return is_loss(name) or name.removeprefix("linalg_") in _REDUCING


def _classify(name: str) -> int:
    for effect, names in _EFFECTS.items():
        if name in names:
            return effect
    if is_loss(name):
        return _native.EFFECT_NOTED
    if name.endswith("_like") or name.startswith("new"):
        return _native.EFFECT_MAKES
    return _native.EFFECT_UPDATES if name.endswith("_") and not name.endswith("__") else _native.EFFECT_COMPUTES


def _left_out(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    code = function.__code__
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [name for name in named[min(len(args), code.co_argcount) :] if name not in kwargs]


def _with_all_arguments(function: FunctionType) -> Callable[..., Any]:
    """Some functions forget an argument when they hand a call to a mode, as l1_loss does its `weight`."""

    @_torch.never_compiled
    def run(*args: Any, **kwargs: Any) -> Any:
        first_call = sys._getframe(1).f_back
        if first_call is not None and first_call.f_code is function.__code__:
            kwargs |= {name: first_call.f_locals[name] for name in _left_out(function, args, kwargs)}
        return function(*args, **kwargs)

    return run


@_wrapping.shielded
def effect_of(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> int:
    name = name_of(function)
    effect = _native.EFFECT_GRADIENT if name == "__get__" and attribute_of(function) == "grad" else _classify(name)
    if isinstance(function, FunctionType) and _left_out(function, args, kwargs or {}):
        replacements[function] = _with_all_arguments(function)
    if len(effects) < _MAX_KNOWN and type(function).__hash__ is not None:
        effects[function] = effect
    return effect
