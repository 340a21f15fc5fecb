"""Stock's hashes of the function and the `fn_kwargs` of a `map`, which a chosen file name does not show."""

from __future__ import annotations

import time
from types import FunctionType
from typing import Callable


class StockHashes:
    def __init__(self, *given: object) -> None:
        self.digests: list[str] = []
        self.seconds = 0.0  # the time that the hashes took
        self.failed = False  # If a hash fails, stock gives the call a random fingerprint.
        self._awaited = [value for value in given if value is not None]

    def note(self, value: object, hash_it: Callable[[], str]) -> str:
        """Stock is hashing `value`. Before 2.10 it hashes a wrapper of the function, for each shard."""
        inner = value.__dict__.get("__wrapped__") if type(value) is FunctionType else None
        others = [each for each in self._awaited if each is not value and each is not inner]
        if len(others) == len(self._awaited):
            return hash_it()
        self._awaited = others
        began = time.monotonic()
        try:
            self.digests.append(hash_it())
        except Exception:
            self.failed = True
            raise
        finally:
            self.seconds += time.monotonic() - began
        return self.digests[-1]
