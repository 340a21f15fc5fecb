"""Appends this process's events to a file of its own, if HFPATCH_JOURNAL names a folder.

docs/formats.md describes the format, which other hfpatch releases also read. A journal of 0.2.0 has only the
events `start`, `cure`, `map`, `shard`, `wait` and `takeover`, without the keys `user`, `call` and `digests`.
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

from hfpatch import _filenames, _launcher, _policy
from hfpatch._faults import raise_if_from_signal_handler, suppress
from hfpatch._log import warn_once

FORMAT = 1

_folders: dict[str, str] = {}  # by the variable's value; the job may change its working folder
_files: dict[tuple[int, str], str | None] = {}  # by pid and folder; None once a write has failed


def folder() -> str | None:
    in_files = [each.text for each in _policy.from_files() if each.variable == "HFPATCH_JOURNAL"]
    in_files = [] if in_files[-1:] == [_policy.NO_JOURNAL] else in_files
    texts = (text.strip(_policy.PADDING) for text in (os.environ.get("HFPATCH_JOURNAL", ""), *in_files[::-1]))
    typed = next(filter(None, texts), "")
    if typed and typed not in _folders:
        with suppress(OSError):  # The working folder has been deleted.
            _folders[typed] = os.path.abspath(os.path.expanduser(typed))
    return _folders.get(typed)


def record(event: str, **fields: object) -> None:
    """Never raises."""
    key = (os.getpid(), "")
    try:
        if (place := folder()) is None:
            return
        key, lines = (os.getpid(), place), [{"event": event, **fields}]
        if key not in _files:
            _files[key] = _filenames.journal(place, _launcher.host().replace(os.sep, "_"), key[0])
            lines.insert(0, _header())
            os.makedirs(place, exist_ok=True)
        if (path := _files[key]) is not None:
            with open(path, "a", encoding="ascii") as file:
                file.write("".join(json.dumps({**line, "time": time.time()}) + "\n" for line in lines))
    except OSError as error:
        raise_if_from_signal_handler(error)
        _files[key] = None  # So only the last line can be torn.
        warn_of_failure(error)


def warn_of_failure(error: OSError) -> None:
    warn_once(f"cannot write the journal ({error}). The job goes on without it.", "journal")


def _header() -> dict[str, Any]:
    host, rank = _launcher.host(), _launcher.rank()
    # Without a scheduler, ranks share their launcher's address or are its children.
    meeting = os.environ.get("TORCHELASTIC_RUN_ID", "none").replace("none", "")
    job = _launcher.job() or meeting or f"{host}:{os.getpid() if rank is None else os.getppid()}"
    about = {"host": host, "pid": os.getpid(), "rank": rank, "job": _job.setdefault("id", job)}
    python = "{}.{}".format(*sys.version_info)
    return {"event": "start", "version": FORMAT, **about, "user": _launcher.user(), "python": python}


_job: dict[str, str] = {}  # A forked worker keeps its parent's.
