"""What stock hashes for the fingerprint of a `map`, so that the snapshot can leave it out."""

from __future__ import annotations

import functools
import sys
from contextvars import ContextVar
from types import FunctionType
from typing import Callable

from hfpatch._engine.patch import Call
from hfpatch._mechanisms.snapshots.walk import Memo

_memos: ContextVar[list[Memo] | None] = ContextVar("memos", default=None)  # of the hash being recorded


class StockHashes:
    """Of the function and its `fn_kwargs`, as they were when stock hashed them."""

    def __init__(self, *given: object) -> None:
        self.digests: list[str] = []
        self.memos: list[Memo] = []  # They keep copies alive that pickling made, so clear them after use.
        self.failed = False  # so the fingerprint is a random one
        self.keeps_memos = True
        self.is_relied_on = False  # The snapshot leaves out some of what is hashed.
        self._awaited = [value for value in given if value is not None]
        self._values: list[object] = []

    def note(self, value: object, hash_it: Callable[[], str]) -> str:
        """Stock is hashing `value`. Before 2.10 it hashes a wrapper of the function, for each shard."""
        inner = value.__dict__.get("__wrapped__") if type(value) is FunctionType else None
        others = [each for each in self._awaited if each is not value and each is not inner]
        if len(others) == len(self._awaited):
            return hash_it()
        self._awaited = others
        self._values.append(value)
        return self._record(hash_it)

    def repeat(self) -> None:
        """Hash the same objects as they are now, unless the snapshot covers them by itself."""
        if not self.is_relied_on:
            return
        self.digests, self.memos = [], []
        for value in self._values:
            self._record(functools.partial(sys.modules["datasets.fingerprint"].Hasher.hash, value))

    def _record(self, hash_it: Callable[[], str]) -> str:
        memos: list[Memo] = []
        token = _memos.set(memos)
        try:
            self.digests.append(hash_it())
        except Exception:
            self.failed = True
            raise
        finally:
            _memos.reset(token)
        if self.keeps_memos:
            self.memos += memos
        return self.digests[-1]


def keep_memo(dump: Call) -> None:
    """One pickler can start another, as for the members of a set. The outermost finishes last."""
    dump()
    if (memos := _memos.get()) is not None:
        memos[:] = [dump.args[0].memo]
