"""Undoing what a second run of a module does to the program: its tensors, Python state and random numbers."""

import contextlib
import inspect
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

#: Further out lie things such as a trainer's queues, which other threads may change in the meantime.
_OBJECTS_DEEP = 2
_MAX_ITEMS = 1 << 20


def _is_same(first: Iterable[object], second: Iterable[object]) -> bool:
    return [id(item) for item in first] == [id(item) for item in second]


def _refill(container: Any, saved: Any) -> None:
    if isinstance(container, dict):
        if not (_is_same(container, saved) and _is_same(container.values(), saved.values())):
            for key in [key for key in container if key not in saved]:
                container.pop(key)
            container.update(saved)
    elif not _is_same(container, saved):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(saved)


class Journal(contextlib.ExitStack):
    """A context that ends by putting back all that it was told to keep."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int, object] = {}

    def keep_generators(self) -> None:
        self.keep_generator(torch.default_generator)
        self.callback(random.setstate, random.getstate())
        numpy = sys.modules.get("numpy.random")
        if numpy is not None:
            self.callback(numpy.set_state, numpy.get_state(legacy=False))

    def keep_generator(self, generator: torch.Generator) -> None:
        self.callback(generator.set_state, generator.get_state())

    def keep_values(self, tensor: torch.Tensor) -> None:
        """Call it before each write. Autograd must not learn of the write either, or backward would refuse to run."""
        if not tensor.is_inference():
            self.enter_context(torch.autograd._unsafe_preserve_version_counter(tensor))  # type: ignore[attr-defined]
        self.callback(self._put_back, tensor, tensor.clone())

    @staticmethod
    def _put_back(tensor: torch.Tensor, values: torch.Tensor) -> None:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(values)

    def keep_state(self, value: Any, depth: int = 0) -> None:
        """The containers and attributes that can be reached from a value."""
        if id(value) in self._seen or value is None or isinstance(value, str | int | float):
            return
        self._seen[id(value)] = value
        if isinstance(value, torch.Tensor):
            self._keep_data(value)
        elif isinstance(value, torch.Generator):
            self.keep_generator(value)
        elif isinstance(value, random.Random):
            self.callback(value.setstate, value.getstate())
        elif type(value).__module__ == "numpy.random._generator":
            self.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
        elif isinstance(value, dict | list | set | deque | tuple):
            self._keep_container(value, depth)
        elif isinstance(value, nn.Module):
            self.keep_state(vars(value), depth)
            self._keep_surroundings(inspect.getattr_static(type(value), "forward", None))
        elif depth < _OBJECTS_DEEP and hasattr(value, "__dict__") and not callable(value):
            package = type(value).__module__.partition(".")[0]
            if package not in sys.stdlib_module_names - {"__main__"} or isinstance(value, SimpleNamespace):
                self.keep_state(vars(value), depth + 1)

    def _keep_container(self, container: Any, depth: int) -> None:
        if len(container) > _MAX_ITEMS:
            return
        saved = dict(dict.items(container)) if isinstance(container, dict) else list(container)
        if not isinstance(container, tuple):
            self.callback(_refill, container, saved)
        for item in saved.values() if isinstance(saved, dict) else saved:
            self.keep_state(item, depth)

    def _keep_data(self, tensor: torch.Tensor) -> None:
        """No operation shows an assignment to `data`."""
        if type(tensor) not in (torch.Tensor, nn.Parameter) or tensor.layout is not torch.strided or tensor.is_nested:
            return
        data = tensor.data

        def put_back() -> None:
            if tensor.data_ptr() != data.data_ptr():
                tensor.data = data

        self.callback(put_back)

    def _keep_surroundings(self, function: Callable[..., Any] | None) -> None:
        """The global and enclosed variables that a forward method names."""
        function = inspect.unwrap(function) if inspect.isfunction(function) else None
        if not inspect.isfunction(function) or id(function) in self._seen:
            return
        self._seen[id(function)] = function
        scope = function.__globals__
        for name in set(function.__code__.co_names) & scope.keys():
            self.callback(scope.__setitem__, name, scope[name])
            self.keep_state(scope[name], _OBJECTS_DEEP - 1)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                self.callback(setattr, cell, "cell_contents", cell.cell_contents)
                self.keep_state(cell.cell_contents, _OBJECTS_DEEP - 1)
