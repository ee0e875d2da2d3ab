"""--deterministic: every deterministic algorithm that PyTorch has, and no error where it has none.

That takes PyTorch's `warn_only` mode. But there the backward of attention only warns, although it has a deterministic
algorithm, so the strict mode is switched on around those kernels.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _torch

#: Every call passes this dispatch key, just before the device's kernel.
_KEY = "BackendSelect"
_WARN = 1

#: The kernels stay registered for as long as their library lives.
_libraries: list[torch.library.Library] = []
#: The mode is one flag for all threads, and autograd has a thread for each device.
_lock = threading.RLock()


def install() -> None:
    torch.use_deterministic_algorithms(True, warn_only=True)
    # PyTorch would fill new tensors with NaN in this mode, which a probe would then report.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = False
    # cuDNN's attention has no deterministic backward. The strict mode passes it over too.
    torch.backends.cuda.enable_cudnn_sdp(False)
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    for name in _torch.ATTENTION_BACKWARDS:
        library.impl(name, _strictly(getattr(torch.ops.aten, name).default), _KEY, with_keyset=True)  # type: ignore[no-untyped-call]
    _libraries.append(library)


def _strictly(operator: Any) -> Callable[..., Any]:
    below = _torch.dispatch_keys_after(getattr(_torch.DispatchKey, _KEY))

    @_torch.never_compiled
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with _lock:
            only_warns = torch.get_deterministic_debug_mode() == _WARN
            # The strict mode raises if the caller has itself asked for several splits.
            if not only_warns or (kwargs.get("num_splits_key") or 1) > 1:
                return operator.redispatch(keys & below, *args, **kwargs)
            _torch.set_deterministic(True, warn_only=False)
            try:
                return operator.redispatch(keys & below, *args, **kwargs)
            finally:
                _torch.set_deterministic(True, warn_only=True)

    return kernel
