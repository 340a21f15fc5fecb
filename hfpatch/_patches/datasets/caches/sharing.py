"""Decides whether loading another process's result leaves this one as computing it would.

It does not if the function depends on its rank or talks to other processes, which its code shows
beforehand. Nor if it moves a global random generator, begins a collective or changes an object
that it holds, which shows while it runs. Then every rank computes, as on stock. The ranks'
results may then differ under one fingerprint, so nothing that is made from them is shared either.
"""

from __future__ import annotations

import collections
import functools
import json
import os
import pickle
import random
import re
import sys
from contextlib import suppress
from typing import Any

from hfpatch._engine.patch import Release
from hfpatch._mechanisms import references
from hfpatch._mechanisms.leases import arrow_stream
from hfpatch._mechanisms.leases.transform import Terms
from hfpatch._mechanisms.ranks import process_group
from hfpatch._patches.datasets import ARROW, is_dataset

# The latest fingerprints that stock has made.
_derived: collections.deque[str] = collections.deque(maxlen=4096)
_personal: set[str] = set()  # fingerprints that may stand for other rows on another rank

_RANK_VARIABLES = re.compile(r"(\w+_)?(RANK|PROCID|LOCALID|NODEID)|CUDA_VISIBLE_DEVICES")
_RANK_NAMES = re.compile(
    r"(\w+_)?RANK|[Gg]et_(\w+_)?rank|((local|global|node)_)?rank|(local_)?process_index"
    r"|is_(local_)?main_process|(torch\.)?distributed|accelerate|mpi4py"
)
_RANK_MODULES = re.compile(
    r"(torch\.distributed|torch\.nn\.parallel|accelerate|deepspeed|horovod|mpi4py|multiprocess(ing)?\.\w+)(\.|$)"
)
_INDEX_FILES = ("indices_cache_file_name", "train_indices_cache_file_name", "test_indices_cache_file_name")
_FEW_ROWS = 1000


def note_fingerprint(source: str, result: str) -> None:
    """Stock has made `result` from `source`, which is one fingerprint or several joined."""
    _derived.append(result)
    if source in _personal or (len(source) != len(result) and any(part in source for part in _personal)):
        _personal.add(result)


class Work:
    """What a cached method of `Dataset` is called for."""

    def __init__(self, arguments: dict[str, Any], release: Release) -> None:
        self.arguments = arguments
        self.fingerprint: str | None = arguments.get("new_fingerprint")  # of the result, once it is known
        self._release = release
        self._before = _global_state() if "function" in arguments else None

    @functools.cached_property
    def _reusable(self) -> bool:
        arguments = self.arguments
        reuse = arguments.get("load_from_cache_file")
        folder = os.path.dirname(arguments.get("cache_file_name") or "")
        return (
            bool(sys.modules[ARROW].is_caching_enabled() if reuse is None else reuse)
            # A `generator` would be left in another state, and a chosen name says nothing of what is in the
            # file.
            and not any(arguments.get(name) for name in ("keep_in_memory", "generator", *_INDEX_FILES))
            and arguments["self"]._fingerprint not in _personal
            # Stock fails, but a lease would make it.
            and (self._release >= (3,) or os.path.isdir(folder or "."))
        )

    def finished(self, result: Any, parted: bool) -> None:
        disturbed = self._before is not None and _global_state() != self._before
        changed = is_dataset(result) and result._fingerprint != self.arguments["self"]._fingerprint
        if changed and (parted or disturbed or self._chosen or self._depends_on_rank):
            # `filter` gives its result the fingerprint that it asked for, whatever its `map` has returned.
            _personal.update(filter(None, (result._fingerprint, self.arguments.get("new_fingerprint"))))

    def terms(self, fingerprint: str | None, in_process: bool) -> Terms | None:
        """For the file with this `fingerprint`. A function that runs in a worker cannot change its rank."""
        if not self._reusable or self._depends_on_rank or (self._chosen and not in_process):
            return None
        key = _hash([fingerprint, self.arguments["self"]._fingerprint if self._chosen else None])
        named = self.arguments.get("cache_file_name") is not None
        accepts = functools.partial(_has_fingerprint, fingerprint if named else None)
        if not in_process or "function" not in self.arguments:
            return Terms(key, accepts)
        return Terms(key, accepts, self._state, lambda: _global_state() != self._before)

    @functools.cached_property
    def is_trivial(self) -> bool:
        """Whether it only reorders a few rows, which costs less than a lease and is the same on any rank."""
        few = "function" not in self.arguments and len(self.arguments["self"]) <= _FEW_ROWS
        return few and self._reusable and not self._chosen

    @functools.cached_property
    def _chosen(self) -> bool:
        """Whether the caller made a fingerprint up, so that it may stand for other work on another rank."""
        given = [
            value for name, value in self.arguments.items() if name.endswith("new_fingerprint") and value
        ]
        # Before 2.10 a shard has its number appended.
        return any(
            (name if self.arguments.get("rank") is None else name[:16]) not in _derived for name in given
        )

    @functools.cached_property
    def _references(self) -> references.References:
        given = (self.arguments.get("function"), self.arguments.get("fn_kwargs"))
        return references.reachable(*given, self.arguments["self"]._format_kwargs, opaque=is_dataset)

    @functools.cached_property
    def _depends_on_rank(self) -> bool:
        if "function" not in self.arguments and not self.arguments["self"]._format_kwargs:
            return False
        found = self._references
        return (
            any(map(_RANK_VARIABLES.fullmatch, found.strings))
            or any(map(_RANK_NAMES.fullmatch, found.names))
            or any(map(_RANK_MODULES.match, set(found.modules())))
        )

    def _state(self) -> str | None:
        """A digest of all that the function holds. Stock's hash leaves out the globals of an imported one."""
        parts = []
        for module, name in sorted(self._references.variables):
            with suppress(Exception):  # a lock or a connection
                parts.append(_hash(vars(sys.modules[module])[name]))
        try:
            return _hash(
                [*parts, _hash(self.arguments.get("function")), _hash(self.arguments.get("fn_kwargs"))]
            )
        except Exception:
            return None


def _hash(value: Any) -> str:
    return str(sys.modules["datasets.fingerprint"].Hasher.hash(value))


def _has_fingerprint(fingerprint: str | None, path: str) -> bool:
    return fingerprint is None or arrow_stream.schema_mentions(
        path, f'"fingerprint": {json.dumps(fingerprint)}'
    )


def _global_state() -> Any:
    """The global random generators, and the count of collectives."""
    try:
        numpy = pickle.dumps(sys.modules["numpy"].random.get_state(legacy=False))
        state = [random.getstate(), numpy, process_group.collectives()]
        if (torch := sys.modules.get("torch")) is not None:
            generators = (torch.default_generator, *torch.cuda.default_generators)
            state += [bytes(generator.get_state().tolist()) for generator in generators]
        return state
    except Exception:  # It cannot be read, so it counts as changed.
        return object()
