"""Which module holds which. PyTorch links a module only to its children, and a part may be called before its model."""

import functools
import weakref
from collections.abc import Iterator

import torch
from torch import nn

from tcgd import _torch
from tcgd._base import _wrapping
from tcgd._torch import _compile

_HOOK_KEY = "tcgd"
#: By a module's identity: a reference that takes the entry out, and the modules that have held it, earliest first.
_owners: dict[int, tuple["weakref.ref[nn.Module]", list["weakref.ref[nn.Module]"]]] = {}
#: The identities of the modules that are named as roots, and those of them that have become another's child since.
root_ids: set[int] = set()
moved: list["weakref.ref[nn.Module]"] = []


@_wrapping.shielded
def _note(owner: nn.Module, *children: nn.Module | None) -> None:
    for child in children:
        if child is None:
            continue
        if id(child) not in _owners:
            _owners[id(child)] = weakref.ref(child, functools.partial(_owners.pop, id(child))), []
        references = _owners[id(child)][1]
        references[:] = [each for each in references if each() is not None and each() is not owner]
        references.append(weakref.ref(owner))
        if id(child) in root_ids:
            moved.append(weakref.ref(child))


@_torch.never_compiled
def _on_registration(owner: nn.Module, _: str, child: nn.Module | None) -> None:
    if not torch.compiler.is_dynamo_compiling():
        _note(owner, child)


@_torch.never_compiled
def _note_children(module: nn.Module, /, *args: object, **kwargs: object) -> None:
    """A copy, a module out of a pickle, and a container's insert() do not register their children."""
    _note(module, *vars(module).get(_torch.CHILDREN, {}).values())


def install(is_late: bool) -> None:
    _torch.registration_hooks[_HOOK_KEY] = _on_registration
    _wrapping.undo.callback(_torch.registration_hooks.pop, _HOOK_KEY, None)
    for kind, method in (nn.Module, "__setstate__"), (nn.ModuleList, "insert"), (nn.Sequential, "insert"):
        _wrapping.wrap(kind, method, _wrapping.after(_note_children))
    for module in _wrapping.instances_of(nn.Module) if is_late else ():
        _note_children(module)


def _is_compilers(module: nn.Module) -> bool:
    """A graph that a tracer has made shares the program's modules."""
    return any(kind.__module__.startswith(("torch.fx.", _compile.GRAPH_BUILDER)) for kind in type(module).__mro__)


def above(module: nn.Module) -> Iterator[nn.Module]:
    """Its first owner that still holds it, that one's, and so on."""
    seen = {id(module)}
    while True:
        for reference in _owners.get(id(module), (None, ()))[1]:
            owner = reference()
            if owner is None or id(owner) in seen or _is_compilers(owner):
                continue
            if any(child is module for child in _torch.children_of(owner).values()):
                break
        else:
            return
        seen.add(id(owner))
        yield (module := owner)
