"""Naming modules. A site is a module's place in a model; it holds no module alive."""

import functools
import inspect
import itertools
import threading
import weakref
from typing import TypeVar

from torch import nn

from tcgd import _native

_M = TypeVar("_M", bound=nn.Module)

#: The attribute that holds the real module, in each of PyTorch's wrappers.
_WRAPPERS = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}


#: The attributes that every module has.
BOOKKEEPING = frozenset(vars(nn.Module()))


class Site:
    def __init__(self, path: str, number: int, root: "Site | None" = None) -> None:
        self.path = path
        self.number = number
        self.root = root or self
        self.members: list[Site] = []  # of a root, in the order of named_modules()
        self.compiled = False  # it is where compiled code starts, so its own call is eager
        self.has_been_called = False
        self.lasting = False  # a root that had parameters: its name is never given to another
        self.reference: weakref.ref[nn.Module] | None = None
        self._probes: dict[tuple[str, str], int] = {}

    @property
    def module(self) -> nn.Module | None:
        return self.reference() if self.reference else None

    def name(self, role: str, member: str = "") -> str:
        """The name of a probe, such as `fc:out.1`, or `fc.weight:param` for the member `weight`."""
        return f"{_join(self.path, member)}:{role}"

    def probe(self, role: str, member: str = "") -> int:
        number = self._probes.get((role, member))
        if number is None:
            kind = _native.ROLES.index(role.partition(".")[0])
            number = _native.probe(_native.encode(self.name(role, member)), self.number, kind)
            if number >= 0:
                self._probes[role, member] = number
        return number

    def name_of(self, probe: int) -> str:
        return next((self.name(*key) for key, number in self._probes.items() if number == probe), "")


#: Stands for code outside every module.
script = Site("<script>", _native.SITE_SCRIPT)

#: By identity, since a module may define equality.
_by_module: dict[int, tuple["weakref.ref[nn.Module]", Site]] = {}
_by_path: dict[str, Site] = {}
_by_number = {script.number: script}
_roots: dict[str, Site] = {}
_explicit: dict[str, Site] = {}
_lock = threading.RLock()
#: How many times a model has been looked through.
surveys = 0


def reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


def by_number(number: int) -> Site | None:
    return _by_number.get(number)


def known(module: nn.Module) -> Site | None:
    entry = _by_module.get(id(module))
    return entry[1] if entry else None


def _assign(layers: list[nn.Module], site: Site) -> None:
    for layer in layers:
        _by_module[id(layer)] = weakref.ref(layer, functools.partial(_by_module.pop, id(layer))), site


def every() -> list[Site]:
    """Root by root."""
    return [site for root in list(_roots.values()) for site in root.members]


def wrappers(kind: type[_M]) -> list[_M]:
    """The live modules of a kind that have been called."""
    return [module for reference, _ in list(_by_module.values()) if isinstance(module := reference(), kind)]


def adopt(module: nn.Module, caller: Site | None) -> Site | None:
    """Name a module at its first call: as a new part of the model that calls it, or else as a root."""
    with _lock:
        layers, compiled = _unwrap(module)
        if caller is not None and not known(layers[-1]):
            owner = caller.root.module if _has_parameters(module) else caller.module
            if owner is not None and any(part is module for part in _parts(owner)):
                _survey(caller.root)
        site = known(layers[-1]) or _add_root(module)
        if site is not None and compiled:
            site.compiled = True
            _native.mark(site.number, _native.SITE_COMPILED)
        if site is not None:
            _assign(layers, site)
        return site


def explicit(name: str) -> Site:
    """The site of the program's own probes of that name."""
    site = _explicit.get(name)
    if site is None or site.number < 0:
        site = _explicit[name] = Site(name, _native.explicit_site(_native.encode(name)))
    return site


def survey_all() -> None:
    """Take in modules that have been added to a model but never called."""
    with _lock:
        for root in list(_roots.values()):
            _survey(root)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def _parts(module: nn.Module) -> list[nn.Module]:
    """As modules(), which needs them to be hashable."""
    parts, seen = [module], {id(module)}
    for part in parts:
        for child in part._modules.values():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                parts.append(child)
    return parts


def _has_parameters(module: nn.Module) -> bool:
    return any(parameter is not None for part in _parts(module) for parameter in part._parameters.values())


def _unwrap(module: nn.Module) -> tuple[list[nn.Module], bool]:
    """A module's wrappers and then the module itself, and whether any of them is compiled."""
    layers, compiled = [module], False
    while True:
        kinds = [kind.__name__ for kind in type(module).__mro__ if kind.__module__.startswith("torch.")]
        compiled |= "OptimizedModule" in kinds or vars(module).get("_compiled_call_impl") is not None
        inner = next((module._modules.get(_WRAPPERS[kind]) for kind in kinds if kind in _WRAPPERS), None)
        if inner is None:
            return layers, compiled
        layers.append(module := inner)


def unwrapped(module: nn.Module) -> nn.Module:
    return _unwrap(module)[0][-1]


def _root_path(module: nn.Module, lasting: bool) -> str:
    if lasting and "" not in _by_path:
        return ""
    kind = type(module).__name__
    for number in itertools.count(1):
        path = kind if number == 1 else f"{kind}#{number}"
        taken = _by_path.get(path)
        # A throwaway such as nn.MSELoss()(a, b) gets the same name each time.
        if taken is None or (taken.root is taken and not taken.lasting and not lasting and taken.module is None):
            break
    return path


def _add_root(module: nn.Module) -> Site | None:
    lasting = _has_parameters(module)
    root = _place(module, _root_path(unwrapped(module), lasting), None)
    if root is not None:
        root.lasting = lasting
        _roots[root.path] = root
        _survey(root)
    return root


def _place(module: nn.Module, path: str, parent: Site | None) -> Site | None:
    layers, compiled = _unwrap(module)
    site = _by_path.get(path)
    if site is None:
        container = inspect.getattr_static(layers[-1], "forward") is nn.Module.forward
        flags = container * _native.SITE_CONTAINER | compiled * _native.SITE_COMPILED
        number = _native.site(_native.encode(path), parent.number if parent else _native.SITE_SCRIPT, flags)
        if number < 0:
            return None
        site = _by_path[path] = _by_number[number] = Site(path, number, parent and parent.root)
    # One that loses its place, as to an adapter that wraps it, is named afresh.
    ousted = site.module
    for part in _parts(ousted) if ousted is not None and ousted is not layers[-1] else ():
        if (old := known(part)) is not None and f"{old.path}.".startswith(f"{path}."):
            old.reference = None
            del _by_module[id(part)]
    site.reference, site.compiled = weakref.ref(layers[-1]), compiled
    _assign(layers, site)
    return site


def _survey(root: Site) -> None:
    """Give a site to each module of a model. One that has a name keeps it."""
    global surveys
    surveys += 1
    members: dict[Site, None] = {}

    def visit(site: Site, module: nn.Module) -> None:
        members[site] = None
        for name, child in module._modules.items():
            if child is None:
                continue
            inner = unwrapped(child)
            part = known(inner) or _place(child, _join(site.path, name), site)
            if part is not None and part.root is root and part not in members:
                visit(part, inner)

    top = root.module
    if top is not None:
        visit(root, top)
    root.members = list(members)
