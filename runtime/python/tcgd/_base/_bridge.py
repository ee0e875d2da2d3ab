"""The work for each tensor and each autograd node, which runtime/bridge does in C.

A `call` is a _calls.Call, and a `state` a _autograd.State. An outcome is what _native.observe() gives, or None for a
tensor that is not ordinary, and has not been shown.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from tcgd import _native

_Named = list[tuple[str, torch.Tensor]]
_functions = _native.bridge()

#: The number of each of PyTorch's dtypes, or -1 for one that cannot be scanned.
DTYPES: dict[torch.dtype, int] = {
    dtype: _native.dtype(str(dtype).removeprefix("torch.").encode())
    for dtype in vars(torch).values()
    if type(dtype) is torch.dtype
}

#: (value, path, found[, others]) appends each tensor in the value to `found`, with the path followed by its own, and
#: gives that. The objects that it does not look into go to `others` likewise.
find: Callable[..., _Named] = _functions["find"]
#: Each tensor's count of writes, or None if it keeps none.
versions: Callable[[_Named], list[int | None]] = _functions["versions"]
#: (sites, table) gives the site, name and tensor of each parameter or buffer by its identity; and its further owners.
members: Callable[[list[Any], str], tuple[dict[int, Any], list[tuple[Any, int]]]] = _functions["members"]
#: Innermost first, each frame's code and the offset of its instruction.
stack: Callable[[], list[tuple[CodeType, int]]] = _functions["stack"]

#: Whether it is a plain, dense tensor whose elements can be read where they lie.
is_ordinary: Callable[[torch.Tensor], bool] = _functions["is_ordinary"]
#: As _native.is_nonfinite(), or None for a tensor that is not ordinary.
is_nonfinite: Callable[[torch.Tensor], bool | None] = _functions["is_nonfinite"]
#: (call, probe, phase, tensor, flags) gives an outcome.
show: Callable[[Any, int, int, torch.Tensor, int], int | None] = _functions["show"]
#: (call, member, phase, tensors by role, flags, notes) shows each, and leaves any outcome but 0 to _journal.settle().
#: It gives whether there was such an outcome.
observe: Callable[[Any, str, int, _Named, int, Any], bool] = _functions["observe"]

#: (inputs, sources, state.leaf_inputs) appends where each input comes from, and gives those nodes' sequence numbers.
sources: Callable[[_Named, list[Any], set[int]], tuple[int, ...]] = _functions["sources"]
#: (call, state, outputs, first) puts grad_out probes on the outputs' nodes that have been made since, and gives them.
listen: Callable[[Any, Any, _Named, int], list[Any]] = _functions["listen"]
#: (listeners, node) moves the probes from another node's metadata to this one, to hear after those that it has.
move_listeners: Callable[[object, Any], None] = _functions["move_listeners"]
#: (call, state, nodes, first, end, sources, shortcuts, the caller's shortcuts, parameters) walks back from those nodes
#: and puts grad_in probes where it reaches a source. It gives the edges that it has walked to other leaves than those.
hook_inputs: Callable[[Any, Any, list[Any], int, int, list[Any], Any, Any, Any], list[Any]] = _functions["hook_inputs"]
#: (state.waiting) shows the sums of the grad_in probes that have had only some of their terms.
flush: Callable[[list[Any]], None] = _functions["flush"]

#: (mode) gives its __torch_function__, which follows the script.
follower: Callable[[object], Callable[..., Any]] = _functions["follower"]
#: How many operations that has followed since the last call.
followed: Callable[[], int] = _functions["followed"]


def meet(**known: object) -> None:
    """Hand over what the C code reads or calls back, as TCGD_BRIDGE_KNOWN names it."""
    _functions["meet"](known)


meet(
    Tensor=torch.Tensor,
    Parameter=torch.nn.Parameter,
    strided=torch.strided,
    dtypes=DTYPES,
    stream_of=None if torch.version.hip else getattr(torch._C, "_cuda_getCurrentRawStream", None),
    has_function_mode=torch._C._is_torch_function_mode_enabled,
)
