"""Whose pieces and receipts count, and which of them a process may delete."""

import json
import os
import time
import types

import pytest

from hfpatch._host import processes
from hfpatch._sharing.leases import pieces, waiting_room
from hfpatch._sharing.leases.claim import Outcome
from hfpatch._sharing.leases.waiting_room import WaitingRoom

TIMING = types.SimpleNamespace(lease_seconds=60.0, stall_seconds=600.0)
SPANS = FIRST, SECOND, THIRD = [(0, 1), (1, 2), (2, 3)]
WHOLE, CUT = b"what is no Arrow stream counts as whole", b"\xff" * 4 + b"\x08"
FAR, DEAD = {"host": "elsewhere"}, {"started": "1"}


def opened(tmp_path, key="k", **done):
    found = pieces.Pieces(str(tmp_path / "c.arrow"), key, SPANS, TIMING)
    found.open()
    for number, content in done.items():
        with open(found.path(SPANS[int(number[1:])]), "wb") as file:
            file.write(content)
    return found


def test_only_whole_pieces_of_the_same_work_count(tmp_path):
    ours = opened(tmp_path, _0=WHOLE, _1=CUT)
    assert ours.missing() == [SECOND, THIRD] and opened(tmp_path, "other").missing() == SPANS
    assert [ours.claim(span).poll() for span in (FIRST, SECOND)] == [Outcome.DONE, Outcome.HELD]
    assert opened(tmp_path).claim(SECOND).poll() is None
    ours.claim(SECOND).lease.release()
    os.unlink(ours.path(FIRST))
    assert ours.missing() == SPANS


def test_once_the_pieces_are_removed_every_claim_is_done(tmp_path):
    helper, holder = opened(tmp_path, _0=WHOLE), opened(tmp_path)
    helper.leave()
    assert holder.has(FIRST)
    holder.remove()
    assert helper.claim(THIRD).poll() is Outcome.DONE and not list(tmp_path.iterdir())


@pytest.mark.parametrize("lock", [lambda each: each.claim(FIRST), lambda each: each.lock_to_join()])
def test_nobody_waits_for_a_holder_that_has_stalled(tmp_path, monkeypatch, lock):
    monkeypatch.setattr(TIMING, "stall_seconds", 0.05)
    held, waiting = lock(opened(tmp_path)), lock(opened(tmp_path))
    assert held.poll() is Outcome.HELD
    held.lease._note_effort = lambda: None
    outcomes = [(waiting.poll(), time.sleep(0.03))[0] for _ in range(5)]
    held.lease.release()
    assert outcomes[-1] is Outcome.UNLEASED


def test_a_process_that_goes_alone_takes_only_earlier_pieces_and_deletes_only_its_own(tmp_path):
    ours, theirs = opened(tmp_path, _0=WHOLE, _2=WHOLE), opened(tmp_path)
    for span, missing in ((SECOND, [THIRD]), (THIRD, [])):
        (tmp_path / "own").write_bytes(WHOLE)
        ours.go_alone(span, str(tmp_path / "own"))
        assert ours.missing() == missing
    ours.remove(), ours.leave()
    assert theirs.missing() == [SECOND] and len(list(tmp_path.iterdir())) == 1


@pytest.fixture
def room(tmp_path):
    def make(key=None):
        made = WaitingRoom(str(tmp_path / "new/c.arrow"), TIMING)
        return (key and made.enter(key)) or made

    return make


def stranger(room, key, who, age=0):
    os.makedirs(room.folder, exist_ok=True)
    with open(ticket := os.path.join(room.folder, f"{os.urandom(8).hex()}.{key}"), "w") as file:
        json.dump({**processes.identity(), **who}, file)
    os.utime(ticket, (time.time() - age,) * 2)
    return ticket


@pytest.mark.parametrize(
    ("who", "age", "lives"),
    [({}, 0, True), ({}, 99, True), (DEAD, 0, False), (FAR, 0, True), (FAR, 99, False)],
)
def test_only_a_live_ticket_occupies_a_room_holds_up_its_peers_and_stays(room, monkeypatch, who, age, lives):
    monkeypatch.setattr(waiting_room, "_WAKING_SECONDS", 0.0)
    assert not room().is_occupied()
    ticket = stranger(room(), "k", who, age)
    assert room().is_occupied() == lives
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    room("other").wait_for_peers("other", 0.05)
    assert not slept
    (ours := room("k")).wait_for_peers("k", 0.05)
    ours.leave("k")
    assert bool(slept) == os.path.exists(ticket) == ours.is_open() == lives


def test_a_receipt_stays_while_anyone_may_need_it_and_the_last_to_leave_takes_all(room, tmp_path):
    first, second, third = room("a"), room("a"), room("b")
    assert first.has_waiters("b") and not first.has_waiters("c") and not first.is_declined("a")
    first.leave_receipt("x", "a"), first.leave_receipt("y", "b"), first.leave_receipt("z", "c")
    first.decline("a")
    second.leave("a")
    assert [third.receipt(path) for path in "xyzw"] == ["a", "b", "c", None] and third.is_declined("a")
    third.leave("b")
    assert [third.receipt(path) for path in "xyz"] == ["a", None, "c"]
    first.leave("a"), first.leave("a")
    assert not list(tmp_path.iterdir())


def test_a_waiter_renews_its_ticket_now_and_then(room, monkeypatch):
    ours, outside = room("k"), room()
    [ticket] = os.scandir(ours.folder)
    os.utime(ticket, (0, 0))
    ours.show_life()
    assert os.stat(ticket).st_mtime == 0
    monkeypatch.setattr(TIMING, "lease_seconds", 0.0)
    ours.show_life(), outside.show_life()
    assert os.stat(ticket).st_mtime > 0


@pytest.mark.parametrize(("error", "times", "tries"), [(2, 4, 5), (2, 9, 5), (13, 9, 1)])
def test_entering_is_tried_again_only_if_the_folder_has_just_gone(room, monkeypatch, error, times, tries):
    def write(path, text):
        tried.append(path)
        if len(tried) <= times:
            raise OSError(error, "refused")

    tried, has_failed = [], False
    monkeypatch.setattr(waiting_room, "_write", write)
    try:
        room("k")
    except OSError:
        has_failed = True
    assert (len(tried), has_failed) == (tries, times > tries)


def test_a_ticket_that_has_just_been_given_up_is_dead(room):
    assert room()._is_dead(os.path.join(room().folder, "gone.k"))
