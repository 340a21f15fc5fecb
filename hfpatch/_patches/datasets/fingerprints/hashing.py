"""The part of stable-fingerprint that looks at all that goes into one fingerprint.

Stock hashes a function and its `fn_kwargs` one by one. Whether a part may be left out depends on them all.
"""

from __future__ import annotations

import hashlib
import sys
from contextvars import ContextVar
from typing import Any, Sequence

from hfpatch._engine.patch import Call
from hfpatch._mechanisms.snapshots import objects, walk
from hfpatch._patches.datasets import ARROW
from hfpatch._patches.datasets import call as transform
from hfpatch._patches.datasets.fingerprints import lineage, orders, purity


class Hashing:
    """The making of one fingerprint."""

    def __init__(self, hashed: object, steadies: bool = True) -> None:
        self.steadies = steadies
        self.sees_stocks_cache = True
        self.tokenizers: set[int] = set()  # the ids of those that it has met
        self.left_out: list[object] = []  # the settings that calls have stored in them
        self.sources: list[object] = []  # the input's fingerprint, and those of the datasets in the snapshot
        self.has_sorted_a_set = False
        self._held: list[object] = []  # the fingerprints of the datasets in the snapshot
        self._backends: list[Any] = []  # of the tokenizers in it; None for a slow one
        self.is_repeated = False  # This process has had the same hash, with a tokenizer in it.
        self.differs_from_stock = False
        self.holds_backend = False  # of a tokenizer, without the tokenizer; known once `snapshot` is taken
        self._has_read_tokenizers = True  # each one whole
        self._hashed = hashed
        self._snapshot: walk.Snapshot | None = None

    def may_steady(self, tokenizer: object) -> bool:
        """A map that was shared or cached leaves its tokenizer used on some ranks only. So once one step
        has gone by the unused tokenizer's hash, all later ones must.
        """
        self.tokenizers.add(id(tokenizer))
        return self.sees_stocks_cache or id(tokenizer) in steadied_tokenizers

    def snapshot(self) -> walk.Snapshot:
        if self._snapshot is None:
            hashed: Any = self._hashed
            is_named = type(hashed) is dict and all(type(name) is str for name in hashed)
            self._snapshot = walk.take(hashed if is_named else {"the value": hashed}, describe=self._describe)
        return self._snapshot

    def beyond_stocks_hash(self) -> str | None:
        """What the function reaches in imported modules. A snapshot only samples their vocabularies."""
        reached = self.snapshot().beyond_stocks_hash()
        if not reached or not self._backends:
            return reached
        beyond = hashlib.sha1(reached.encode())
        for backend in self._backends:
            beyond.update(
                lineage.order_of_sets().encode() if backend is None else backend.model.__getstate__()
            )
        return beyond.hexdigest()

    def is_pure(self) -> bool:
        return purity.is_pure(self.snapshot()) and self._has_read_tokenizers

    def may_sort_sets(self) -> bool:
        # `from_generator` takes its fingerprint from its builder, where the later steps cannot be followed.
        if self.is_of_generator() or not self.is_pure():
            return False
        if getattr(running_input(), "_format_kwargs", {}).get("transform"):  # It runs inside the step.
            return False
        if lineage.is_mixed(self.sources) or any(each not in lineage.left_out for each in self._held):
            return False
        return not self.has_recomputed_input() and not orders.may_matter(self.snapshot())

    def has_recomputed_input(self) -> bool:
        if any(map(lineage.is_chosen, self.sources)):
            return True
        return bool(lineage.recomputed) and not lineage.recomputed.isdisjoint(lineage.parts(self.sources))

    def left_out_earlier(self) -> str:
        """Of the fingerprints of the input, and of the datasets that the function holds."""
        if not lineage.left_out:
            return ""
        if self._has("function") or self.is_of_generator():
            self.snapshot()
        found = (lineage.left_out.get(each, "") for each in lineage.parts(self.sources))
        return "".join(sorted(set(found)))

    def is_of_generator(self) -> bool:
        return self._has("generator")

    def _has(self, argument: str) -> bool:
        return type(self._hashed) is dict and callable(self._hashed.get(argument))

    def _describe(self, value: object, is_hashed: bool) -> Sequence[object] | None:
        kind = type(value)
        self.holds_backend = self.holds_backend or is_backend(kind)
        if is_tokenizer(kind):  # It has a budget of its own, and its sets are not the job's.
            found = walk.take({"the tokenizer": value})
            self._has_read_tokenizers = self._has_read_tokenizers and found.problem is None
            backend = value if is_backend(kind) else objects.layout(kind).attributes(value).get("_tokenizer")
            self._backends.append(backend if is_backend(type(backend)) else None)
            return (found.digest(),)
        if issubclass(kind, sys.modules[ARROW].Dataset):
            self.sources.append(objects.layout(kind).attributes(value).get("_fingerprint"))
            if not _is_input(value):
                self._held.append(self.sources[-1])
            return self.sources[-1:]
        return None

    def run(self, call: Call) -> Any:
        return call.within(current, self)


current: ContextVar[Hashing | None] = ContextVar("hashing", default=None)
steadied_tokenizers: set[int] = set()  # their ids


def is_backend(kind: type) -> bool:
    return objects.class_name(kind) == ("tokenizers", "Tokenizer")


def is_tokenizer(kind: type) -> bool:
    names = (objects.class_name(base)[1] for base in objects.lineage(kind))
    return is_backend(kind) or "PreTrainedTokenizerBase" in names


def running_input() -> Any:
    """The dataset of the `map` or `filter` that is running, or None."""
    running = transform.current.get()
    return running.arguments.get("self") if running and "function" in running.arguments else None


def _is_input(dataset: Any) -> bool:
    """Old releases put it in a closure around the function, of which a worker has a copy."""
    given = running_input()
    return given is not None and (given._fingerprint, given.cache_files) == (
        dataset._fingerprint,
        dataset.cache_files,
    )
