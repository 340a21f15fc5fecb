"""Tells the journal of each `map`, load and save: that it began, what was decided, and which cures acted.

Nothing here raises. While no journal is kept, only `corrected` does anything.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
import time
import traceback
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Iterator

from hfpatch import _journal
from hfpatch._log import has_said, warn_once

HIT, SHARED, COMPUTED, ERROR = "hit", "shared", "computed", "error"

# What is computed again after a correction
NEW_NAME = "Its fingerprint is not stock's, so this step and the later ones are computed once more."
SAME_NAME = "The fingerprint is stock's, so nothing is computed again. Delete any cache made without hfpatch."
STREAM = "Nothing is cached, but a position that was saved without hfpatch may now stand for other rows."
OUTPUT = "Nothing is computed again. What was written without hfpatch has the fault."
_NOT_THE_JOB = "datasets hfpatch contextlib copy dill multiprocess multiprocessing pickle torch".split()
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s']*=\S*")  # the user and the query of an address
_IMPORTED_BY = os.getpid()


@dataclass
class Entry:
    """One call. A forked worker inherits it."""

    kind: str
    site: dict[str, Any]
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    facts: dict[str, Any] = field(default_factory=dict)  # the keys of its `call` event
    said: set[object] = field(default_factory=set)


_entry: ContextVar[Entry | None] = ContextVar("entry", default=None)
_said: set[object] = set()  # outside of any call
_causes: dict[str, tuple[str, ...]] = {}  # by a fingerprint or a build's folder, the corrections behind it
_announced: list[int] = []  # the process that will record its end


@contextmanager
def call(kind: str, function: str = "") -> Iterator[Entry | None]:
    if _journal.folder() is None:
        yield None
        return
    entry, began = Entry(kind, _site(function)), time.monotonic()
    about = {"call": entry.id, "kind": kind, "site": entry.site}
    _journal.record("begin", **about, will_end=_promise_end())
    token = _entry.set(entry)
    try:
        yield entry
    except BaseException as error:
        entry.facts.update(decision=ERROR, why=f"it raised {type(error).__name__}")
        raise
    finally:
        _entry.reset(token)
        _journal.record("call", **about, seconds=time.monotonic() - began, **entry.facts)


def current(kind: str) -> Entry | None:
    """The innermost call, if it is of this `kind`."""
    entry = _entry.get()
    return entry if entry is not None and entry.kind == kind else None


def decide(kind: str, decision: str, why: str) -> None:
    if (entry := current(kind)) is not None:
        entry.facts.update(decision=decision, why=why)


def workers(asked: int, ran: int) -> None:
    """`ran` is the most that ran at once."""
    if (entry := _entry.get()) is not None:
        counts = entry.facts.setdefault("workers", {"asked": asked, "ran": 0})
        counts["ran"] = max(counts["ran"], ran)


def fired(patch: str, what: str) -> None:
    """`patch` has made this job go otherwise than stock would."""
    _say_once("fired", patch=patch, what=what)


def corrected(patch: str, what: str, call: str, change: str, again: str, subject: str = "") -> str:
    """As `fired`, for a `call` that succeeds on stock and now has another result. That gets one warning.

    `subject` names the file or the column, `change` says how it differs, and `again` what is computed again.
    Return the cause, for `mark`.
    """
    fired(patch, what)
    if not has_said(topic := f"{what} {subject}"):
        site = _site("")
        about = f"{call} of {subject}" if subject else call
        warn_once(f"{patch} changes the {about} at {site['file']}:{site['line']}: {change}. {again}", topic)
    return cause_of(patch, call, subject)


def foresee(patch: str, call: str, change: str, subject: str = "", is_certain: bool = True) -> str:
    """As `corrected`, in a job that is only observed. `change` must not quote a value of the data."""
    entry, cause = _entry.get(), cause_of(patch, call, subject)
    site = _site("") if entry is None else entry.site
    facts = {"of": call, "subject": _SECRETS.sub("", subject), "change": change, "certain": is_certain}
    _say_once("foreseen", patch=patch, cause=cause, place=f"{site['file']}:{site['line']}", **facts)
    return cause


def cause_of(patch: str, call: str, subject: str) -> str:
    return f"{patch} corrects the {call}" + (f" of {_SECRETS.sub('', subject)}" if subject else "")


def mark(name: str, *causes: str) -> None:
    """The fingerprint or the build's folder `name` is, or would be, another than stock's for these causes."""
    if causes and _journal.folder() is not None:
        _causes[name] = tuple(dict.fromkeys((*causes_of(name), *causes)))


def causes_of(name: str) -> tuple[str, ...]:
    return _causes.get(name, ())


def declined(patch: str, why: str) -> None:
    """`patch` is applied, but has done nothing for this call."""
    _say_once("declined", patch=patch, what=why)


def resumed(what: str) -> None:
    _say_once("resumed", what=what)


def _say_once(event: str, **fields: object) -> None:
    entry, key = _entry.get(), (event, *fields.values())
    said = _said if entry is None else entry.said
    if key not in said:
        said.add(key)
        _journal.record(event, call=entry and entry.id, **fields)


def _site(function: str) -> dict[str, Any]:
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    own = (
        frame for frame in frames if str(frame.f_globals.get("__name__")).split(".")[0] not in _NOT_THE_JOB
    )
    caller = next(own, frames[-1])
    file = caller.f_code.co_filename
    try:
        file = os.path.abspath(file)
    except OSError:  # The working folder has been deleted.
        file = os.path.basename(file)
    return {"file": file, "line": caller.f_lineno, "scope": caller.f_code.co_name, "function": function}


def _promise_end() -> bool:
    """Forks and workers leave without running exit handlers, so a missing end says nothing of them."""
    packages = (sys.modules[name] for name in ("multiprocess", "multiprocessing") if name in sys.modules)
    if os.getpid() != _IMPORTED_BY or any(package.parent_process() for package in packages):
        return False
    if not _announced:
        _announced.append(os.getpid())
        atexit.register(_end)
    return True


def _end() -> None:
    if _announced == [os.getpid()]:
        _journal.record("end")
