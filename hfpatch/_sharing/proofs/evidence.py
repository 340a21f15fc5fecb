"""What a proof has read so far. Its digest is the key."""

from __future__ import annotations

import hashlib
import marshal
import re
from dataclasses import dataclass, field
from typing import Any

# Words that change what a listed member does, wherever a string in the code or in its data has them.
# The last is a field of `str.format` that takes a special attribute.
_WORDS = re.compile(rb"_tensors|datetime64|in_order|split_special|tools|\{[\w.\[\]]*\.__")
_TEMPLATE_WORDS = re.compile(
    rb"lipsum|random|strftime_now"
)  # These words count only beside a template's braces.


class Unproven(Exception):
    """Says in a whole clause what stands in the way of a proof."""


@dataclass
class Evidence:
    budget: float  # in microseconds, which are counted and not timed, so that every rank stops at one place
    goes_on: bool = False  # after a refusal, to read as much of the job's own code and data as it can
    reads_whole: bool = False  # Each object counts whole, as it does in stock's hash.
    reads_code_only: bool = False  # It passes over tokenizers and large containers, so it gives no key.
    problem: str | None = None  # the first refusal
    parts: dict[str, Any] = field(default_factory=dict)  # a hash for each variable, for messages
    unreadable: set[str] = field(default_factory=set)  # the variables that hold something unlisted
    code: dict[str, list[str]] = field(default_factory=dict)  # digests of the functions, by name
    names: set[str] = field(default_factory=set)  # of the globals and attributes in them
    words: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)  # of the listed members and objects that were reached
    members: dict[str, object] = field(default_factory=dict)  # listed, with Python code that is not judged
    guarded: dict[type, str] = field(default_factory=dict)  # types, with their attributes that are listed
    attributes: dict[str, str] = field(default_factory=dict)  # taken of unknown values, with the function
    stored: dict[str, str] = field(default_factory=dict)  # attributes that are set on them, likewise
    tokenizers: list[Any] = field(default_factory=list)  # those of transformers that the code may call
    _key: Any = field(default_factory=hashlib.sha256)

    def write(self, part: str, *plain: Any) -> None:
        # Later versions of marshal's format tell equal strings apart by their identity.
        data = marshal.dumps(plain, 2)
        self.spend(part, 2 + len(data) / 50)
        self.note_words(data)
        self.write_digest(part, hashlib.sha256(data).digest())

    def write_digest(self, part: str, digest: bytes) -> None:
        """Add a digest to the key. The part's name is left out, since it holds the names of modules."""
        self._key.update(digest)
        self.parts.setdefault(part, hashlib.sha256()).update(digest)

    def note_words(self, data: bytes) -> None:
        found = _WORDS.findall(data) + (
            _TEMPLATE_WORDS.findall(data) if b"{{" in data or b"{%" in data else []
        )
        self.words.update(word.decode() for word in found)

    def spend(self, part: str, microseconds: float) -> None:
        self.budget -= microseconds
        if self.budget < 0:
            self.unreadable.add(part)
            raise Unproven(self.problem or f"there is too much to read, as far as {part}")

    def refuse(self, reason: str, unreadable: str | None = None) -> None:
        self.problem = self.problem or reason
        if unreadable is not None:
            self.unreadable.add(unreadable)
        if not self.goes_on:
            raise Unproven(reason)

    def key(self) -> str:
        return str(self._key.hexdigest())
