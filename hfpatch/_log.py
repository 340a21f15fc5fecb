"""The ``hfpatch`` logger, which prints even when the program has not set logging up."""

from __future__ import annotations

import logging
import sys
import time
from contextlib import suppress
from typing import Callable

from hfpatch import _launcher

log = logging.getLogger("hfpatch")

_said: set[str] = set()
_relay: Callable[[tuple[str, str | None]], None] | None = None


def _is_ours_alone() -> bool:
    return len(log.handlers) == 1 and not (log.propagate and logging.root.handlers)


class _Fallback(logging.Handler):
    """Writes to stderr unless the program has a handler of its own that will."""

    def emit(self, record: logging.LogRecord) -> None:
        if _is_ours_alone():
            when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
            with suppress(OSError, ValueError, AttributeError):  # stderr is closed or None
                sys.stderr.write(f"[{when} {_where()}] hfpatch: {self.format(record)}\n")
                sys.stderr.flush()


def _where() -> str:
    rank = _launcher.rank()
    return _launcher.host() + ("" if rank is None else f" rank {rank}")


def _say_where(record: logging.LogRecord) -> bool:
    """The program's own format may have the time, but hardly the host."""
    if not _is_ours_alone():
        record.msg, record.args = f"[{_where()}] {record.getMessage()}", ()
    return True


def has_said(topic: str) -> bool:
    return topic in _said


def warn_once(message: str, topic: str | None = None) -> None:
    """Of all the messages with one `topic`, only the first is logged."""
    if (topic or message) not in _said:
        _said.add(topic or message)
        if _relay is None:
            log.warning("%s", message)
        else:
            _relay((message, topic))


def relay_warnings(send: Callable[[tuple[str, str | None]], None] | None) -> None:
    """A worker gives its parent the arguments of `warn_once`, so that many workers make one warning."""
    global _relay
    _relay = send


log.addFilter(_say_where)
log.addHandler(_Fallback())
if log.level == logging.NOTSET:
    log.setLevel(logging.WARNING)
