"""The private names of torch.compile. Importing Dynamo takes seconds, so that is left to the program.

`tx` is Dynamo's InstructionTranslator.
"""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any, TypeVar

import torch

from tcgd._torch import FOLDER, current_transform, is_transform_wrapper
from tcgd._torch._needs import Need, find

_F = TypeVar("_F", bound=Callable[..., Any])
_MAX_DEPTH = 8

Need(
    "torch.compile does not work in a probed process",
    """_dynamo.eval_frame._TorchDynamoContext:enter_exit_hooks _dynamo.variables.UnspecializedNNModuleVariable
    _dynamo.variables.NNModuleVariable _dynamo.compiled_autograd.AutogradCompilerInstance.end_capture""",
)
Need(
    "compiled code gets no probes inside it",
    """_library.effects _higher_order_ops.effects._register_effectful_op _higher_order_ops.effects._EffectType
    _dynamo.symbolic_convert.tls _dynamo.variables.LazyVariableTracker _dynamo.guards._get_closure_vars
    _dynamo.backends.registry._COMPILER_FNS _dynamo.decorators:_dynamo_marked_constant
    _dynamo.repro.after_dynamo:_torchdynamo_orig_backend _subclasses.FakeTensor _TorchCompileWrapper
    _TorchCompileInductorWrapper nn.parallel.DistributedDataParallel._get_active_ddp_module""",
)
Need(
    "compiled code that is saved or exported, if this PyTorch can do that, may fail or go unlisted",
    """_dynamo.package.CompilePackage:_codes _dynamo.aot_compile.AOTCompiledFunction:_artifacts
    _dynamo.convert_frame._fullgraph_capture_frame compiler._cache.CacheArtifactManager._serializer""",
)

DYNAMO, EVAL_FRAME, BACKENDS = "torch._dynamo", "torch._dynamo.eval_frame", "torch._dynamo.backends"
GRAPH_BUILDER = "torch._dynamo.output_graph"
#: The modules of the fx tracers that PyTorch uses for itself.
OWN_TRACERS = "torch._", "torch.fx.experimental"
#: In the path of a wrapper from torch.export, on whichever machine.
DYNAMO_FOLDER = os.path.join("", "torch", "_dynamo", "")
#: The files that call graph modules which the compiler has made.
GRAPH_CALLERS = (
    *(FOLDER + name for name in ("_functorch/_aot_autograd", "_inductor", "_higher_order_ops")),
    *(FOLDER + name for name in ("_dynamo/backends", "_dynamo/compiled_autograd")),
)
#: The module, class and method through which each kind of saved code is run.
SAVED_CODE_ENTRIES = (
    ("torch._dynamo.package", "CompilePackage", "install"),
    ("torch._dynamo.aot_compile", "AOTCompiledFunction", "__call__"),
)
#: By module, the back ends that keep nothing but in PyTorch's own caches. `cudagraphs` is left out: it would take
#: an effect's token for a CPU tensor, and so capture no graph.
_TRANSIENT_BACKENDS = tuple(f"{BACKENDS}.{name}" for name in ("inductor", "debugging"))


def context_class() -> Any:
    """Its instances switch the compiler on and off, and run their `enter_exit_hooks` as they do."""
    return sys.modules[EVAL_FRAME]._TorchDynamoContext


def entries_without_context() -> list[tuple[object, str]]:
    """Export and compiling ahead of time reach Dynamo's tracer and guards through none of its contexts."""
    ahead = sys.modules.get("torch._dynamo.aot_compile")
    entries = (
        (sys.modules["torch._dynamo.convert_frame"], "_fullgraph_capture_frame"),
        (ahead, "aot_compile_fullgraph"),
        (getattr(ahead, "AOTCompiledFunction", None), "__call__"),
    )
    return [entry for entry in entries if hasattr(*entry)]


def traced_classes() -> tuple[type, type, type]:
    """That of compiled autograd's tracer, and the two of Dynamo's variables for modules."""
    from torch._dynamo import compiled_autograd, variables

    return (
        compiled_autograd.AutogradCompilerInstance,
        variables.UnspecializedNNModuleVariable,
        variables.NNModuleVariable,
    )


def called_while_tracing(function: _F) -> _F:
    """Make Dynamo call a function, and take the result for a constant."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def give_ordered_effect(operator: Any) -> None:
    from torch._higher_order_ops import effects

    effects._register_effectful_op(operator, effects._EffectType.ORDERED)


def current_translator() -> Any:
    converter = sys.modules.get("torch._dynamo.symbolic_convert")
    return getattr(converter.tls, "current_tx", None) if converter else None


def guard_helpers() -> dict[str, Any]:
    """The names, besides L and G, in the expression that says where Dynamo found a value."""
    return dict((find("_dynamo.guards._get_closure_vars") or dict)())


def traced_stack(tx: Any) -> tuple[CodeType, list[tuple[CodeType, int]]]:
    """The function that is being compiled, and the frames up to it that Dynamo is inside."""
    function, frames = tx.output.root_tx.f_code, []
    while tx is not None:
        code = tx.f_code
        frames.append((code, next((start for start, _, line in code.co_lines() if line == tx.lineno), 0)))
        tx = getattr(tx, "parent", None)
    return function, frames


def _members(tx: Any, variable: Any) -> Iterable[tuple[object, Any]]:
    """The keys and items of a traced container, as _tensors.py finds them in a real one."""
    from torch._dynamo import variables

    if isinstance(variable, variables.NamedTupleVariable) and hasattr(variable.tuple_cls, "_fields"):
        return zip(variable.tuple_cls._fields, variable.items, strict=False)
    if isinstance(variable, variables.ListVariable | variables.TupleVariable):
        return enumerate(variable.items)
    mapping = getattr(variable, "_dict_vt", None) or variable
    if isinstance(mapping, variables.ConstDictVariable):
        keys = [key.vt.as_python_constant() if key.vt.is_python_constant() else None for key in mapping.items]
        items = enumerate(zip(keys, mapping.items.values(), strict=True))
        return [(key if isinstance(key, str | int) else position, item) for position, (key, item) in items]
    if isinstance(variable, variables.UserDefinedObjectVariable) and dataclasses.is_dataclass(variable.value_type):
        return [(field.name, variable.var_getattr(tx, field.name)) for field in dataclasses.fields(variable.value_type)]
    return ()


def tensors_in(
    tx: Any, variable: Any, path: str, has_tensors: Callable[[object], object], depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """The path and the proxy of each tensor in a traced value."""
    from torch._dynamo import variables

    # Looking at a value that the code never uses would add a guard on it.
    if type(variable) is variables.LazyVariableTracker:
        if not variable.is_realized() and not has_tensors(variable.peek_value()):
            return
        variable = variable.realize()
    if isinstance(variable, variables.TensorVariable):
        # Dynamo holds NumPy arrays and some Python numbers as tensors too.
        if not isinstance(variable, variables.NumpyNdarrayVariable | variables.UnspecializedPythonVariable):
            yield path, variable.proxy
    elif depth < _MAX_DEPTH:
        for key, item in _members(tx, variable):
            yield from tensors_in(tx, item, f"{path}.{key}", has_tensors, depth + 1)


def constant_of(variable: Any) -> object:
    """A traced value that is None, a number or a string; or else NotImplemented. It adds no guard."""
    from torch._dynamo import variables

    if type(variable) is variables.LazyVariableTracker and not variable.is_realized():
        value = variable.peek_value()
    else:
        value = variable.as_python_constant() if variable.is_python_constant() else NotImplemented
    return value if type(value) in (type(None), bool, int, float, str) else NotImplemented


def is_plain(example: Any) -> bool:
    """Whether the example value of a proxy stands for a plain, dense tensor."""
    is_dense = type(example) is torch._subclasses.FakeTensor and example.layout is torch.strided
    return is_dense and not example.is_nested and not is_transform_wrapper(example)


def can_hold_effects(tx: Any) -> bool:
    """Whether the graph can take an operator with an effect.

    Subgraphs, such as those of checkpointing and torch.cond, and transformed functions cannot. Nor can a graph that is
    to be split for DDP's buckets: the splitter takes an effect's token for an output. Nor one that may be saved.
    """
    from torch._dynamo import config

    # Before effects had a registry of their own (PyTorch 2.10), one in backward could make the compiler fail.
    if "torch._library.effects" not in sys.modules:
        return False
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    if config.optimize_ddp in (True, "ddp_optimizer") and ddp._get_active_ddp_module() is not None:
        return False
    if _may_be_saved(tx.output) or (torch.is_grad_enabled() and _decomposes_selectively(tx.output)):
        return False
    in_root = tx.output.current_tracer is tx.output.root_tracer
    return bool(in_root and not tx.output.export and current_transform() is None)


def _backend(output: Any) -> Any:
    backend = getattr(output.compiler_fn, "_torchdynamo_orig_backend", output.compiler_fn)
    return backend.compiler_fn if type(backend) is torch._TorchCompileWrapper else backend


def _decomposes_selectively(output: Any) -> bool:
    """Inductor's lite mode then traces forward and backward a second time, without the backward's token."""
    backend = _backend(output)
    if type(backend) is torch._TorchCompileInductorWrapper and "selective_decompose" in backend.config:
        return bool(backend.config["selective_decompose"])
    configs = (sys.modules.get(f"torch.{name}.config") for name in ("_inductor", "_functorch"))
    return any(getattr(config, "selective_decompose", False) for config in configs)


def _may_be_saved(output: Any) -> bool:
    """Whether the graph that Dynamo is building goes to a package, or to a back end that may keep it."""
    from torch._dynamo.backends import registry

    backend = _backend(output)
    if getattr(output, "package", None) is not None:
        return True
    if type(backend) is torch._TorchCompileInductorWrapper:
        return False
    modules = (sys.modules[name] for name in _TRANSIENT_BACKENDS if name in sys.modules)
    is_registered = any(backend is known for known in registry._COMPILER_FNS.values())
    return not (is_registered and any(backend is member for module in modules for member in vars(module).values()))


def code_of_saved(saved: Any) -> Any:
    """The code object that an instance of one of SAVED_CODE_ENTRIES was compiled from."""
    return saved._artifacts.original_code if hasattr(saved, "_artifacts") else next(iter(saved._codes))


def empty_cache_artifact() -> tuple[bytes, Any]:
    from torch.compiler import _cache

    return _cache.CacheArtifactManager._serializer.to_bytes(), _cache.CacheInfo()
