"""What a module consists of: its parts, PyTorch's wrappers around it, and the function that it may merely wrap."""

import contextlib
import inspect
from types import FunctionType

from torch import nn

from tcgd import _torch


def parts_of(module: nn.Module) -> list[nn.Module]:
    """As modules(), which needs them to be hashable."""
    parts, seen = [module], {id(module)}
    for part in parts:
        for child in _torch.children_of(part).values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                parts.append(child)
    return parts


def has_parameters(module: nn.Module) -> bool:
    return any(parameter is not None for part in parts_of(module) for parameter in _torch.parameters_of(part).values())


def unwrap(module: nn.Module) -> tuple[list[nn.Module], bool]:
    """A module's wrappers and then the module itself, and whether any of them is compiled."""
    layers, compiled = [module], False
    while True:
        kinds = [kind.__name__ for kind in type(module).__mro__ if kind.__module__.startswith("torch.")]
        compiled |= "OptimizedModule" in kinds or vars(module).get(_torch.COMPILED_CALL) is not None
        names = [_torch.WRAPPED_CHILD[kind] for kind in kinds if kind in _torch.WRAPPED_CHILD]
        inner = _torch.children_of(module).get(names[0]) if names else None
        if inner is None:
            return layers, compiled
        layers.append(module := inner)


def unwrapped(module: nn.Module) -> nn.Module:
    return unwrap(module)[0][-1]


def function_of(module: nn.Module) -> FunctionType | None:
    """The function that a module does no more than wrap."""
    forward = inspect.getattr_static(type(module), "forward", None)
    has_members = _torch.children_of(module) or _torch.parameters_of(module)
    if has_members or not isinstance(forward, FunctionType) or hasattr(forward, "__wrapped__"):
        return None
    code = forward.__code__
    held = [vars(module).get(name) for name in code.co_names] if len(code.co_names) == 1 else []
    # A class that is made for one function passes on whatever it is given.
    if code.co_flags & inspect.CO_VARARGS:
        with contextlib.suppress(ValueError):  # a cell is empty
            held += [cell.cell_contents for cell in forward.__closure__ or ()]
    functions = [each for each in held if isinstance(each, FunctionType) and each.__name__.isidentifier()]
    return inspect.unwrap(functions[0]) if len(functions) == 1 else None
