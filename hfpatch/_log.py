"""The ``hfpatch`` logger, which prints even when the program has not set logging up."""

from __future__ import annotations

import logging
import sys
from contextlib import suppress

log = logging.getLogger("hfpatch")

_said: set[str] = set()


class _Fallback(logging.Handler):
    """Writes to stderr unless the program has a handler of its own that will."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(log.handlers) == 1 and not (log.propagate and logging.root.handlers):
            with suppress(OSError, ValueError, AttributeError):  # stderr is closed or None
                sys.stderr.write(f"hfpatch: {self.format(record)}\n")
                sys.stderr.flush()


def warn_once(message: str, topic: str | None = None) -> None:
    """Of all the messages with one `topic`, only the first is logged."""
    if (topic or message) not in _said:
        _said.add(topic or message)
        log.warning("%s", message)


log.addHandler(_Fallback())
if log.level == logging.NOTSET:
    log.setLevel(logging.WARNING)
