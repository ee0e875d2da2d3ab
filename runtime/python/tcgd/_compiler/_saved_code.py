"""Keeping probes out of compiled code that outlasts the run, and listing such code where it runs without them.

PyTorch's own caches refuse a graph with probes, and nothing is lost but time. Others key what they save by the source,
or take a refusal for an error.
"""

import functools
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch import nn

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._hooks import _modules
from tcgd._model import _sites
from tcgd._startup import _start
from tcgd._state import _process

#: By module, PyTorch's back ends that keep nothing but in its own caches.
_TRANSIENT_BACKENDS = tuple(f"torch._dynamo.backends.{name}" for name in ("inductor", "debugging", "cudagraphs"))

#: Some graph has been given probes.
_has_probed_code = False


def may_be_saved(output: Any) -> bool:
    """Whether the graph that Dynamo is building goes to a package, or to a back end that may keep it."""
    from torch._dynamo.backends import registry

    backend = getattr(output.compiler_fn, "_torchdynamo_orig_backend", output.compiler_fn)
    backend = backend.compiler_fn if type(backend) is torch._TorchCompileWrapper else backend
    if getattr(output, "package", None) is not None:
        return True
    if type(backend) is torch._TorchCompileInductorWrapper:
        return False
    modules = (sys.modules[name] for name in _TRANSIENT_BACKENDS if name in sys.modules)
    is_registered = any(backend is known for known in registry._COMPILER_FNS.values())
    return not (is_registered and any(backend is member for module in modules for member in vars(module).values()))


def note_probes() -> None:
    global _has_probed_code
    _has_probed_code = True


def install() -> None:
    if hasattr(torch.compiler, "save_cache_artifacts"):
        _wrapping.wrap(torch.compiler, "save_cache_artifacts", _wrap_saving)
    _start.after_import("torch._dynamo.package", functools.partial(_follow, "package", "CompilePackage", "install"))
    _start.after_import(
        "torch._dynamo.aot_compile", functools.partial(_follow, "aot_compile", "AOTCompiledFunction", "__call__")
    )


def _wrap_saving(save: Callable[[], Any]) -> Callable[[], Any]:
    """If probes have kept all code out of the caches, the program gets an empty artifact where it expects one."""

    @functools.wraps(save)
    @_wrapping.never_compiled
    def run() -> Any:
        return save() or (_empty_artifact() if _has_probed_code else None)

    return run


@_wrapping.shielded
def _empty_artifact() -> tuple[bytes, Any]:
    from torch.compiler import _cache

    return _cache.CacheArtifactManager._serializer.to_bytes(), _cache.CacheInfo()


def _follow(module: str, kind: str, method: str) -> None:
    owner = getattr(sys.modules[f"torch._dynamo.{module}"], kind, None)
    if hasattr(owner, method):
        _wrapping.wrap(owner, method, _wrap_saved_code)


def _wrap_saved_code(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    @_wrapping.never_compiled
    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _process.is_dormant():
            _list_as_gap(self, (*args, *kwargs.values()))
        return method(self, *args, **kwargs)

    return run


@_wrapping.shielded
def _list_as_gap(saved: Any, arguments: tuple[object, ...]) -> None:
    """Dynamo does not trace this code, so only its name is known, and the modules that it is given."""
    if not _process.has_board():
        return
    code: CodeType = saved._artifacts.original_code if hasattr(saved, "_artifacts") else next(iter(saved._codes))
    _native.mark(_sites.explicit(f"<compiled {code.co_name}>").number, _native.SITE_HIDDEN)
    for argument in arguments:
        if isinstance(argument, nn.Module) and (site := _modules.site_of(argument, None)) is not None:
            _native.mark(site.number, _native.SITE_COMPILED)
