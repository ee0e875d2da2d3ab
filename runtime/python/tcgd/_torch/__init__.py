"""PyTorch's private names."""

from typing import Any

import torch

_C: Any = torch._C
Tensor, Parameter, strided = torch.Tensor, torch.nn.Parameter, torch.strided
stream_of = None if torch.version.hip else getattr(_C, "_cuda_getCurrentRawStream", None)
has_function_mode = _C._is_torch_function_mode_enabled
next_sequence = _C._autograd._get_sequence_nr
current_transform = _C._functorch.peek_interpreter_stack
BASE, CDATA, SEQUENCE_NR, VERSION_COUNTER = "_base", "_cdata", "_sequence_nr", "_version"
