"""State that the first run has spoiled, such as a running average: a rerun reads it where that run read good values.

The old values are gone. So a first rerun finds the tensors that it reads bad and then overwrites, and a second one has
1 in their bad elements. Its answer counts only if the operation does not owe its bad result to those 1s.
"""

import contextlib
from collections.abc import Collection, Iterator

import torch

from tcgd import _torch
from tcgd._base import _tensors
from tcgd._model import _globals
from tcgd._model._sites import Site
from tcgd._source._origins import Operation, storage_of


def _storages_of(site: Site) -> dict[int, tuple[str, torch.UntypedStorage]]:
    """What a module holds, with the probes' names. A storage that is held keeps its address."""
    module = site.module
    if module is None:
        return {}
    tables = _torch.parameters_of(module).items(), _torch.buffers_of(module).items(), site.own_attributes()
    named = [
        (site.name(path, name), tensor)
        for role, table in zip(("param", "buffer", "attr"), tables, strict=True)
        for name, value in table
        for path, tensor in _tensors.find(value, role, [])
    ]
    named += [(site.name(role, _globals.MEMBER), tensor) for role, tensor in site.reach.scanned()] if site.reach else []
    plain = ((name, _tensors.describe(tensor).plain) for name, tensor in named)
    return {
        _torch.storage_key(tensor): (name, tensor.untyped_storage()) for name, tensor in plain if tensor is not None
    }


class State:
    """Storages are given by their addresses."""

    def __init__(self, mended: Collection[int]) -> None:
        self.to_mend = set(mended)
        self.guessed = set(mended)  # they hold the 1s, or what was computed from those
        self.own: set[int] = set()  # the rerun has made them
        self.bad: set[int] = set()
        self.overwritten: set[int] = set()
        self.names: dict[int, str] = {}

    def spoiled(self) -> dict[int, str]:
        """Each with its probe's name, or with "" if no module holds it."""
        return {storage: self.names.get(storage, "") for storage in self.bad & self.overwritten}

    @contextlib.contextmanager
    def around_call(self, site: Site | None) -> Iterator[None]:
        """A module also overwrites a tensor by putting another in its place."""
        before = _storages_of(site) if site else {}
        self.names |= {storage: name for storage, (name, _) in before.items()}
        try:
            yield
        finally:
            self.overwritten |= before.keys() - _storages_of(site).keys() - self.own if site else set()

    def mend_inputs(self, operation: Operation) -> None:
        for _, tensor in operation.arguments if self.to_mend else ():
            storage = storage_of(tensor)
            if (
                storage in self.to_mend
                and storage not in self.own
                and type(tensor) in (torch.Tensor, torch.nn.Parameter)
            ):
                self.to_mend.remove(storage)
                with torch.no_grad():
                    size = tensor.untyped_storage().nbytes() // tensor.element_size()
                    tensor.detach().as_strided([size], [1], 0).nan_to_num_(1, 1, 1)

    def is_guess(self, operation: Operation) -> bool:
        """Whether the 1s may be why it gives bad values. A tensor to which it only adds others does not count."""
        updated = set(map(storage_of, operation.written())) if len(operation.args) > 1 else set()
        read = set(map(storage_of, operation.read())) - updated
        return not self.guessed.isdisjoint([*read, *map(storage_of, operation.bad_inputs)])

    def follow(self, operation: Operation, result: object) -> None:
        made, written = set(map(storage_of, operation.made(result))), set(map(storage_of, operation.written()))
        self.bad |= set(map(storage_of, operation.bad_inputs)) - self.own
        self.overwritten |= written - self.own if operation.makes_values else set()
        self.own |= made
        if self.guessed:
            # A normalisation that updates its statistics computes its result without them.
            read = set(map(storage_of, operation.read())) - set(map(storage_of, operation.statistics()))
            self.guessed = self.guessed - made if self.guessed.isdisjoint(read) else self.guessed | made | written
