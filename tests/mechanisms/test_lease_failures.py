"""Errors injected into every filesystem call of the lease code, one call at a time and from then on."""

import builtins
import errno
import itertools
import logging
import os
import threading
from contextvars import ContextVar

import pytest

import hfpatch
from hfpatch import _log
from hfpatch._engine.settings import Settings
from hfpatch._host import backoff
from hfpatch._sharing.leases import build, files, lease
from hfpatch._sharing.leases.cache_file import CacheFile, Work
from hfpatch._sharing.leases.claim import Claim, Outcome
from hfpatch._sharing.leases.holder import _Unchanged
from hfpatch._sharing.leases.waiting_room import WaitingRoom

CALLS = [
    "mkdir",
    "rename",
    "replace",
    "unlink",
    "rmdir",
    "listdir",
    "stat",
    "lstat",
    "chmod",
    "open",
]
QUICK = Settings(lease_seconds=0.2)


class Faults:
    """Fails the calls on lease paths from the `first` to the `last`."""

    def __init__(self, monkeypatch, number):
        self.count, self.hit, self.first, self.last = 0, [], 0, -1
        for owner, name in [(builtins, "open"), *((os, name) for name in CALLS)]:
            monkeypatch.setattr(owner, name, self._wrap(getattr(owner, name), name, number))

    def _wrap(self, real, name, number):
        def call(path, *args, **kwargs):
            ours = any(part in str(path) for part in ("-lease", ".lease", "-waiters", "-done", ".pulse"))
            if ours and threading.current_thread() is self.thread:
                self.count += 1
                assert self.count < 2000, "a loop"
                if self.first <= self.count <= self.last:
                    self.hit.append(name)
                    raise OSError(number, os.strerror(number), path)
            return real(path, *args, **kwargs)

        self.thread = threading.current_thread()
        return call


def excludes(target, faults):
    """Whether a second process would be kept out now."""
    faults.thread, thread = None, faults.thread
    try:
        return lease.Lease(target, QUICK).holder.look()
    finally:
        faults.thread = thread


def builds(target, work):
    def produce():
        with current.get().exclusive(target, lambda: os.path.exists(target), QUICK) as holder:
            work()
            os.mkdir(holder.staging)
            holder.publish()

    current = ContextVar("current")
    build.until_kept(produce, current)


def transforms(target, work):
    file = CacheFile(lease.Lease(target, QUICK), WaitingRoom(target, QUICK))
    assert file.claim(Work("key")).wait() is not Outcome.DONE
    work()
    with file.create(lambda prefix: open(f"{target}.new", "w"), "") as written:
        written.write("rows")
    file.publish(written.name, target, "own")
    file.vouch(Work("key"))
    file.close()


def runs_once(target, work):
    with hfpatch.once(target) as todo:
        if todo:
            work()
            os.mkdir(target)


@pytest.mark.parametrize("use", [builds, transforms, runs_once])
@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE, errno.EACCES, errno.ESTALE])
@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
def test_the_work_is_done_once_and_lost_exclusion_is_warned_of(
    tmp_path, monkeypatch, caplog, use, number, lasting
):
    monkeypatch.setenv("HFPATCH_LEASE_SECONDS", "0.2")
    monkeypatch.setattr(backoff.Backoff, "delay", lambda self, longest: 0.001)
    faults, kinds = Faults(monkeypatch, number), set()
    for first in itertools.count(1):
        folder = tmp_path / str(first)
        folder.mkdir(), folder.chmod(0o777)  # Only in a shared folder is a lease's mode changed.
        target, excluded = str(folder / "result"), []
        # A dead holder, so that the first looks wait and the next takes over.
        (folder / ".result.hfpatch-lease").mkdir()
        (folder / ".result.hfpatch-lease/0123456789abcdef").write_text("")
        looks = itertools.count()
        monkeypatch.setattr(
            _Unchanged,
            "observe",
            lambda self, value, limit, looks=looks: limit * (limit < 1 and next(looks) > 1),
        )
        monkeypatch.setattr(_log, "_said", set())
        caplog.clear()
        faults.count, faults.hit = 0, []
        faults.first, faults.last = first, 10**6 if lasting else first
        refused = False
        try:
            use(target, lambda: excluded.append(excludes(target, faults)))  # noqa: B023
        except (OSError, RuntimeError) as error:
            refused = True
            # It has no stock to fall back on.
            assert use is runs_once and "once" in str(error), (first, faults.hit)
        faults.last = -1
        if not faults.hit:
            break
        kinds.add(faults.hit[0])
        warnings = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
        warnings = [warning for warning in warnings if "Taking over" not in warning]
        if not refused:
            assert os.path.exists(target) and excluded, (first, faults.hit)
            # A stale handle says that the record is gone, as after a takeover, so the work starts over.
            assert len(excluded) == 1 or (number == errno.ESTALE and len(excluded) <= 4), (first, faults.hit)
            assert all(excluded) or warnings, (first, faults.hit)
        assert len(warnings) <= 1 or number == errno.ESTALE, (first, warnings)
    assert {"listdir", "open", "unlink", "mkdir", "chmod", "rename", "rmdir"} <= kinds


def test_a_record_that_cannot_be_deleted_does_not_hold_this_host_up(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    holder = lease.Lease(str(tmp_path / "file"), Settings())
    assert holder.attempt()
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", fail)
        holder.release()
    assert files.read(holder.record).strip() == b""  # which names no live process
    holder._next_beat = 0
    holder.tick()
    assert os.listdir(tmp_path) == []


def test_a_lost_race_that_is_reported_as_eacces_is_waited_out(tmp_path, monkeypatch):
    """As CIFS reports it."""
    winner, loser, rename = *(lease.Lease(str(tmp_path / "file"), Settings()) for _ in range(2)), os.rename

    def lose(source, destination):
        monkeypatch.setattr(os, "rename", rename)
        assert winner.attempt()
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(os, "rename", lose)
    claim = Claim(loser, None)
    assert claim.poll() is None
    winner.release()
    assert claim.wait() is Outcome.HELD
    loser.release()
