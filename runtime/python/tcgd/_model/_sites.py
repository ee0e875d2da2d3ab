"""Naming modules. A site is a module's place in a model; it holds no module alive."""

import contextlib
import functools
import gc
import inspect
import itertools
import threading
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import TypeVar

from torch import Tensor, nn

from tcgd import _native
from tcgd._base._tensors import Stamp, stamps
from tcgd._model import _owners

_M = TypeVar("_M", bound=nn.Module)

#: The attribute that holds the real module, in each of PyTorch's wrappers.
_WRAPPERS = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}
_CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
_LAYERS = nn.Linear, nn.Bilinear, nn.modules.conv._ConvNd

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
        self.first_calls = 0  # of its module, up to 2
        self.is_model = False  # it is a root, and has parameters
        self.kind = ""  # a root's class
        self.has_wrappers = False  # some of a root's sites stand for a wrapper too
        self.host: Site | None = None  # the caller under which a module is named that is in no tree
        self.guests: list[Site] = []
        self.is_shared = False  # its module has another site under each other caller
        self.buffer_stamps: dict[str, Stamp] = {}
        self.attributes: list[str] = []  # those that have held a tensor at one of its module's first two calls
        self.reference: weakref.ref[nn.Module] | None = None
        self.probes: dict[tuple[str, str], int] = {}  # by role and member

    @property
    def module(self) -> nn.Module | None:
        return self.reference() if self.reference else None

    def name(self, role: str, member: str = "") -> str:
        """The name of a probe, such as `fc:out.1`, or `fc.weight:param` for the member `weight`."""
        return f"{_join(self.path, member)}:{role}"

    def probe(self, role: str, member: str = "") -> int:
        number = self.probes.get((role, member))
        if number is None:
            kind = getattr(_native, "ROLE_" + role.partition(".")[0].upper())
            number = _native.probe(self.name(role, member), self.number, kind)
            if number >= 0:
                self.probes[role, member] = number
        return number

    def stamp_attributes(self) -> dict[str, Stamp]:
        members = vars(self.module) if self.module is not None else {}
        return stamps([(name, members[name]) for name in self.attributes if isinstance(members.get(name), Tensor)])

    def name_of(self, probe: int) -> str:
        return next((self.name(*key) for key, number in self.probes.items() if number == probe), "")


#: Stands for code outside every module.
script = Site("<script>", _native.SITE_SCRIPT)

#: By identity, since a module may define equality.
_by_module: dict[int, tuple["weakref.ref[nn.Module]", Site]] = {}
_by_path: dict[str, Site] = {}
_by_number = {script.number: script}
_roots: dict[str, Site] = {}
_explicit: dict[str, Site] = {}
_lock = threading.RLock()
#: The `forward` of each module that only wraps a function, which stacks leave out.
wrapping_code: set[CodeType] = set()
#: How many times a model has been looked through.
surveys = 0
#: Each takes a good part of a second, and a search builds thousands of models.
_collections_left = 16


def reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


def by_number(number: int) -> Site | None:
    return _by_number.get(number)


def known(module: nn.Module) -> Site | None:
    entry = _by_module.get(id(module))
    return entry[1] if entry else None


def _assign(layers: list[nn.Module], site: Site) -> None:
    site.root.has_wrappers |= len(layers) > 1
    for layer in layers:
        _by_module[id(layer)] = weakref.ref(layer, functools.partial(_by_module.pop, id(layer))), site


def every() -> list[Site]:
    """Root by root."""
    return [site for root in list(_roots.values()) for site in root.members]


def wrappers(kind: type[_M]) -> list[_M]:
    """The live modules of a kind that have been called."""
    return [module for reference, _ in list(_by_module.values()) if isinstance(module := reference(), kind)]


def adopt(module: nn.Module, caller: Site | None) -> Site | None:
    """Name a module at its first call: by its place in the tree that holds it, or else under its caller."""
    with _lock:
        layers, compiled = _unwrap(module)
        if not known(layers[-1]):
            _take_in_tree(module, caller)
        site = known(layers[-1]) or _add_root(module)
        if site is not None and compiled:
            site.compiled = True
            _native.mark(site.number, _native.SITE_COMPILED)
        if site is not None:
            _assign(layers, site)
        return site


def _top_of(module: nn.Module) -> nn.Module:
    """The owner of its tree, or the nearest one that has a name. A wrapper around the whole is not part of the tree."""
    top = module
    for owner in _owners.above(module):
        if unwrapped(owner) is owner:
            top = owner
        if known(owner):
            break
    return top


def _take_in_tree(module: nn.Module, caller: Site | None) -> None:
    top = _top_of(module)
    if named := known(top):
        _survey(named.root)
    elif caller is not None and caller.module is not None and any(part is top for part in _parts(caller.module)):
        _survey(caller.root)
    elif caller is not None and top is module and not (module._modules and _has_parameters(module)):
        guest_of(caller, module)
    else:
        _add_root(top)


def guest_of(host: Site, module: nn.Module) -> Site | None:
    """The site of a module that is in no tree, under one that calls it."""
    with _lock:
        site = next((guest for guest in host.guests if guest.module is module), None)
        if site is not None or host.module is module:
            return site or host
        function = function_of(module)
        if function is not None:
            wrapping_code.add(type(module).forward.__code__)
        # One wrapper of a function may hand the call to another.
        if function is not None and host.module is not None and function_of(host.module) is function:
            _assign([module], host)
            return host
        paths = numbered(_join(host.path, function.__name__ if function else type(module).__name__))
        path = next(path for path in paths if path not in _by_path or _is_vacant(_by_path[path], host))
        site = _place(module, path, host)
        if site is not None:
            # One with no state of its own is a function, which each of its callers has for itself.
            is_shared = not (module._modules or module._parameters or module._buffers)
            site.host, site.is_shared = host, is_shared
            host.guests += [] if site in host.guests else [site]
            if not is_shared:
                _survey(host.root)
        return site


def _is_vacant(site: Site, host: Site) -> bool:
    return site.host is host and site.module is None


def function_of(module: nn.Module) -> FunctionType | None:
    """The function that a module does no more than wrap."""
    forward = inspect.getattr_static(type(module), "forward", None)
    if (
        module._modules
        or module._parameters
        or not isinstance(forward, FunctionType)
        or hasattr(forward, "__wrapped__")
    ):
        return None
    code = forward.__code__
    held = [vars(module).get(name) for name in code.co_names] if len(code.co_names) == 1 else []
    # A class that is made for one function passes on whatever it is given.
    if code.co_flags & inspect.CO_VARARGS:
        with contextlib.suppress(ValueError):  # a cell is empty
            held += [cell.cell_contents for cell in forward.__closure__ or ()]
    functions = [each for each in held if isinstance(each, FunctionType) and each.__name__.isidentifier()]
    return inspect.unwrap(functions[0]) if len(functions) == 1 else None


def rename_moved() -> None:
    """A root that has become part of a model is named afresh. A mere container around it does not count."""
    with _lock:
        while _owners.moved:
            module = _owners.moved.pop()()
            site = None if module is None else known(module)
            if module is not None and site is not None and site.root is site:
                top = _top_of(module)
                if top is not module and (known(top) or type(top) not in _CONTAINERS):
                    _release(site, id(module))


def _release(root: Site, identity: int, _: object = None) -> None:
    """Give up the names of a tree, for a later one to take."""
    _owners.roots.discard(identity)
    _roots.pop(root.path, None)
    _by_module.pop(identity, None)
    members, root.members, root.reference = root.members, [], None
    for site in members:
        if (module := site.module) is not None and known(module) is site:
            del _by_module[id(module)]
        site.reference = None
    for key, (_, site) in list(_by_module.items()) if root.has_wrappers else ():
        if site.root is root:
            _by_module.pop(key, None)


def explicit(name: str) -> Site:
    """The site of the program's own probes of that name."""
    site = _explicit.get(name)
    if site is None or site.number < 0:
        site = _explicit[name] = Site(name, _native.explicit_site(name))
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


def numbered(name: str) -> Iterator[str]:
    return (name if number == 1 else f"{name}#{number}" for number in itertools.count(1))


def _collect_garbage(kind: str) -> None:
    """A model that the program has dropped may linger in a cycle. Names are not to depend on when that is collected."""
    global _collections_left
    has_twin = any(root.is_model and root.kind == kind for root in list(_roots.values()))
    if has_twin and _collections_left and gc.isenabled() and not _native.capturing():
        _collections_left -= 1
        gc.collect()


def _root_path(kind: str, is_model: bool) -> str:
    """The name of a dead root of the same class; or else, for a model, the empty path; or else a new one."""
    if is_model:
        _collect_garbage(kind)
    first = _by_path.get("")
    is_first_free = is_model and (first is None or first.module is None)
    if is_first_free and (first is None or first.kind == kind):
        return ""
    for path in numbered(kind):
        old = _by_path.get(path)
        if old is None or (old.root is old and old.module is None and old.is_model == is_model):
            break
    return "" if is_first_free and old is None else path


def _add_root(module: nn.Module) -> Site | None:
    inner, is_model = unwrapped(module), _has_parameters(module)
    root = _place(module, _root_path(type(inner).__name__, is_model), None)
    if root is not None:
        root.is_model, root.kind = is_model, type(inner).__name__
        root.reference = weakref.ref(inner, functools.partial(_release, root, id(inner)))
        _native.mark(root.number, (is_model or bool(inner._modules)) * _native.SITE_MODEL)
        _owners.roots.add(id(inner))
        _roots[root.path] = root
        _survey(root)
    return root


def _place(module: nn.Module, path: str, parent: Site | None) -> Site | None:
    layers, compiled = _unwrap(module)
    site = _by_path.get(path)
    if site is None:
        container = inspect.getattr_static(layers[-1], "forward") is nn.Module.forward
        flags = container * _native.SITE_CONTAINER | compiled * _native.SITE_COMPILED
        flags |= isinstance(layers[-1], _LAYERS) * _native.SITE_LAYER
        number = _native.site(path, parent.number if parent else _native.SITE_SCRIPT, flags)
        if number < 0:
            return None
        site = _by_path[path] = _by_number[number] = Site(path, number, parent and parent.root)
    # One that loses its place, as to an adapter that wraps it, is named afresh.
    ousted = site.module
    for part in _parts(ousted) if ousted is not None and ousted is not layers[-1] else ():
        if (old := known(part)) is not None and f"{old.path}.".startswith(f"{path}."):
            old.reference = None
            del _by_module[id(part)]
    site.reference, site.compiled, site.first_calls = weakref.ref(layers[-1]), compiled, 0
    site.host, site.is_shared = None, False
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
            part = known(inner)
            if part is None or part.is_shared:
                part = _place(child, _join(site.path, name), site)
            if part is not None and part.root is root and part not in members:
                visit(part, inner)
        for guest in site.guests:
            if not guest.is_shared and guest not in members and (held := guest.module) is not None:
                visit(guest, held)

    top = root.module
    if top is not None:
        visit(root, top)
    root.members = list(members)
