"""Finding the tensors in a value, and describing one as a struct tcgd_hook_tensor."""

import dataclasses
import struct
from collections import UserDict
from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _bridge, _scratch, _wrapping

Named = list[tuple[str, torch.Tensor]]
#: The struct, and the plain tensor that it points into, which must outlive it.
Description = tuple[bytes, torch.Tensor | None]

#: A tensor's identity and version. It changes when the tensor is replaced, or written to by PyTorch.
Stamp = tuple[int, int | None]

_VALUES = frozenset([bool, int, float, str])
_SEQUENCES, _MAPPINGS, _KEYS = (tuple, list), (dict, UserDict), (str, int)
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_ANY_SIZE = 2**63
_graph_task = torch._C._current_graph_task_id
_functorch: Any = torch._C._functorch


find = _bridge.find


def find_inputs(args: tuple[Any, ...], kwargs: dict[str, Any], others: list[tuple[str, object]] | None = None) -> Named:
    others = [] if others is None else others
    inputs = find(args[0] if len(args) == 1 else args, "in", [], others)
    return find(kwargs, "in", inputs, others) if kwargs else inputs


def _members(value: Any) -> Iterable[tuple[object, object]] | None:
    """What a container holds, or None for any other object."""
    if isinstance(value, _SEQUENCES):
        if len(value) > 64 and type(value[0]) in _VALUES and type(value[-1]) in _VALUES:
            return ()
        fields = getattr(type(value), "_fields", None)
        return zip(fields, value, strict=False) if fields else enumerate(value)
    if isinstance(value, MappingProxyType):
        value = dict(value)
    if isinstance(value, _MAPPINGS):
        # Other keys may print with their address, which differs from run to run.
        items = dict.items(value if isinstance(value, dict) else value.data)
        return [(key if isinstance(key, _KEYS) else place, item) for place, (key, item) in enumerate(items)]
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return None


_bridge.meet(members_of=_members)


def stamps(tensors: Named) -> dict[str, Stamp]:
    versions = _bridge.versions(tensors)
    return {path: (id(tensor), version) for (path, tensor), version in zip(tensors, versions, strict=True)}


def gap(reason: int) -> Description:
    return struct.pack("7q", -1 - reason, 0, 0, 0, 0, 0, 0), None


def describe(tensor: torch.Tensor) -> Description:
    if tensor.is_nested:
        return gap(_native.GAP_NESTED)
    if type(tensor) not in _PLAIN and type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return _describe_wrapper(tensor)
    device = stream = 0
    if not tensor.is_cpu:
        if tensor is _scratch.NO_ROOM:
            return gap(_native.GAP_NO_ROOM)
        if not tensor.is_cuda or torch.version.hip:
            return gap(_native.GAP_META if tensor.is_meta else _native.GAP_DEVICE)
        device = tensor.get_device() + 1
        stream = _scratch.stream_of(device - 1)
    if tensor.layout is not torch.strided:
        return gap(_native.GAP_SPARSE)
    dtype = _bridge.DTYPES.get(tensor.dtype, -1)
    if dtype < 0:
        return gap(_native.GAP_DTYPE)
    if _functorch.is_functorch_wrapped_tensor(tensor) or _functorch.is_legacy_batchedtensor(tensor):
        return gap(_native.GAP_TRANSFORM)
    if tensor.is_conj() or tensor.is_neg():
        return describe(_scratch.copy(tensor))
    try:
        data, shape = tensor.data_ptr(), tensor.shape
        if _graph_task() == -1:
            storage = tensor.untyped_storage()
            start, size = storage.data_ptr(), storage.nbytes()
        else:
            # A storage's Python object would keep autograd from adding to this gradient in place.
            start, size = max(data - int(tensor.storage_offset()) * tensor.element_size(), 0), _ANY_SIZE
        head = dtype, data, start, size, len(shape), device, stream
    except RuntimeError:
        return gap(_native.GAP_STORAGE)
    return struct.pack(f"qQQQqQQ{2 * len(shape)}q", *head, *shape, *tensor.stride()), tensor


def _describe_wrapper(tensor: Any) -> Description:
    kind = type(tensor).__name__
    if kind == "DTensor":
        return describe(tensor._local_tensor)
    if kind == "AsyncCollectiveTensor":
        return describe(tensor.elem) if tensor.completed else gap(_native.GAP_PENDING)
    return gap(_native.GAP_SUBCLASS)


def readable(tensor: torch.Tensor) -> torch.Tensor | None:
    """The plain tensor behind this one, if all its elements are there to be read."""
    description, plain = describe(tensor)
    return plain if _native.is_readable(description) else None


def _plain(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor if _bridge.is_ordinary(tensor) else describe(tensor)[1]


def add(total: torch.Tensor | None, term: torch.Tensor) -> torch.Tensor:
    """A sum that autograd and the program's modes do not see. If a term cannot be scanned, it is the result."""
    plain = _plain(term)
    if plain is None or (total is None and plain.is_cpu):
        return term
    if total is None:
        return _scratch.copy(plain)
    so_far = _plain(total)
    if so_far is None:
        return total
    if plain.is_cuda:
        return _scratch.add_to(so_far, plain)
    with _wrapping.unseen():
        return so_far.detach() + plain.detach() if torch.is_grad_enabled() else so_far + plain


def worst_in(tensor: torch.Tensor) -> int:
    """HAS_NAN, HAS_POS_INF or 0. On a device this waits for the tensor's stream."""
    description = describe(tensor)
    return int(_native.worst(description[0]))


def has_nan(tensor: torch.Tensor) -> bool:
    return worst_in(tensor) == _native.HAS_NAN


def is_nonfinite(tensor: torch.Tensor) -> bool:
    """Whether it is the host's, and holds a NaN or an Inf."""
    answer = _bridge.is_nonfinite(tensor)
    if answer is None:
        description = describe(tensor)
        return bool(_native.is_nonfinite(description[0]))
    return answer
