"""Temporary copies of tensors. On a device they are in tcgd's own memory, so that PyTorch's allocator sees nothing."""

import weakref

import torch

from tcgd import _native, _torch

#: Stands for a copy that there was no room for.
NO_ROOM = torch.empty(0, device="meta")
_ROUNDED = 8 << 20


def copy(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor with the same values. One on a device may be used only on the current stream."""
    with torch.no_grad(), _torch.no_dispatch_modes():
        if not tensor.is_cuda:
            return tensor.detach().resolve_conj().resolve_neg().clone()
        device, size = tensor.get_device(), tensor.numel() * tensor.element_size()
        stream = _torch.current_stream(device)
        # Blocks are never given back, so a tensor that grows a little at each step must not need a new one.
        room = 1 << (size - 1).bit_length() if 0 < size <= _ROUNDED else size
        address = _native.scratch_allocate(device, stream, room)
        if not address:
            return NO_ROOM
        storage = _torch.storage_at(address, tensor.device, size)
        own = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        own.set_(storage, 0, tensor.shape, ())
        vars(own)["_tcgd_stream"] = stream
        weakref.finalize(own, _native.scratch_free, device, address).atexit = False
        return _claimed(own.copy_(tensor))


def _claimed(written: torch.Tensor) -> torch.Tensor:
    """Mark the kernel that has just written it as tcgd's own, so that a capture joins it when it ends."""
    if written.numel():
        _native.capture_claim(written.get_device(), vars(written)["_tcgd_stream"])
    return written


def is_ours(tensor: torch.Tensor) -> bool:
    return "_tcgd_stream" in vars(tensor)


def add_to(total: torch.Tensor, term: torch.Tensor) -> torch.Tensor:
    """Add to a copy on a device."""
    if vars(total).get("_tcgd_stream") != _torch.current_stream(term.get_device()):
        return NO_ROOM
    with torch.no_grad(), _torch.no_dispatch_modes():
        return _claimed(total.add_(term))
