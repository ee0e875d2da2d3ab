"""Temporary copies of tensors. On a device they are in tcgd's own memory, so that PyTorch's allocator sees nothing."""

import weakref
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _wrapping

_C: Any = torch._C
#: Stands for a copy that there was no room for.
NO_ROOM = torch.empty(0, device="meta")


def stream_of(device: int) -> int:
    return int(_C._cuda_getCurrentRawStream(device))


def copy(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor with the same values. One on a device may be used only on the current stream."""
    with torch.no_grad(), _wrapping.unseen():
        if not tensor.is_cuda:
            return tensor.detach().resolve_conj().resolve_neg().clone()
        device, size = tensor.get_device(), tensor.numel() * tensor.element_size()
        stream = stream_of(device)
        address = _native.borrow(device, stream, size)
        if not address:
            return NO_ROOM
        storage = _C._construct_storage_from_data_pointer(address, tensor.device, size)
        own = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        own.set_(storage, 0, tensor.shape, ())
        vars(own)["_tcgd_stream"] = stream
        weakref.finalize(own, _native.give_back, device, address).atexit = False
        return _claimed(own.copy_(tensor))


def _claimed(written: torch.Tensor) -> torch.Tensor:
    """In a capture, the work that has just written it is tcgd's to join."""
    if written.numel():
        _native.capture_claim(written.get_device(), vars(written)["_tcgd_stream"])
    return written


def is_ours(tensor: torch.Tensor) -> bool:
    return "_tcgd_stream" in vars(tensor)


def add_to(total: torch.Tensor, term: torch.Tensor) -> torch.Tensor:
    """Add to a copy on a device."""
    if vars(total).get("_tcgd_stream") != stream_of(term.get_device()):
        return NO_ROOM
    with torch.no_grad(), _wrapping.unseen():
        return _claimed(total.add_(term))
