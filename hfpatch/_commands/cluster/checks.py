"""What the ranks test together. Every rank runs each check, and all come to the same finding."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from typing import Any, Callable

from hfpatch._commands.cluster.group import Group
from hfpatch._commands.run import python_path
from hfpatch._commands.scenarios import harness
from hfpatch._engine import settings
from hfpatch._host import mounts
from hfpatch._sharing.leases.claim import Claim, Outcome
from hfpatch._sharing.leases.lease import Lease

_ROWS, _SHARDS = 240, 4
_HOLD = """
import sys
from hfpatch._engine import settings
from hfpatch._sharing.leases.lease import Lease
lease = Lease(sys.argv[1], settings.current())
print(lease.attempt(), flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Finding:
    verdict: str  # holds, failed, not checked, or "not needed" for a fault that hfpatch makes up for
    seen: str
    advice: str = ""


def _outcome(action: Callable[[], Any]) -> object:
    """An error is a result too: the other ranks are waiting to hear it."""
    try:
        return action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _first_error(results: list[object]) -> str | None:
    return next(
        (f"rank {rank}: {result}" for rank, result in enumerate(results) if isinstance(result, str)), None
    )


def _wait(claim: Claim, seconds: float) -> Outcome | None:
    deadline = time.monotonic() + seconds
    while (outcome := claim.poll()) is None and time.monotonic() < deadline:
        time.sleep(0.05)
    if claim.error is not None:
        raise claim.error
    return outcome


def flock(group: Group) -> Finding:
    """flock excludes"""
    with ExitStack() as held:

        def take() -> bool:
            import fcntl

            file = held.enter_context(open(group.folder / "flock", "a"))
            with suppress(BlockingIOError, PermissionError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        first = group.gather(_outcome(take) if group.rank == 0 else None)[0]
        results = group.gather(_outcome(take) if group.rank else first)
    advice = (
        "Without hfpatch, ranks race or hang in load_dataset here. "
        "Keep build-lock on, in every job that uses this cache."
    )
    if error := _first_error(results):
        return Finding("not needed", f"raises on {error}", advice)
    if sum(results) > 1:
        return Finding("not needed", f"{sum(results)} ranks had it at once", advice)
    return Finding("holds", "one rank had it")


def leases(group: Group) -> Finding:
    """leases exclude"""
    config = settings.current()
    claim = Claim(Lease(str(group.folder / "held"), config), None)
    first = group.gather(_outcome(lambda: _wait(claim, 0) is not None) if group.rank == 0 else None)[0]
    # For longer than the lease time, so that only the heartbeat keeps the others out.
    taken = group.gather(
        _outcome(lambda: _wait(claim, 1.5 * config.lease_seconds) is not None) if group.rank else first
    )
    claim.lease.release()

    def contend() -> bool:
        turn = Claim(Lease(str(group.folder / "contended"), config), None)
        if _wait(turn, 10 * config.lease_seconds + group.size) is None:
            raise TimeoutError("its turn never came")
        try:
            os.mkdir(group.folder / "inside")  # The server decides this, whatever a client has cached.
            time.sleep(0.02)
            os.rmdir(group.folder / "inside")
            return True
        except FileExistsError:
            return False
        finally:
            turn.lease.release()

    alone = group.gather(_outcome(lambda: all([contend() for _ in range(1 + 16 // group.size)])))  # noqa: C419
    advice = "Ranks are not excluded here. Use another filesystem for the cache, or let one rank go first."
    if error := _first_error(taken) or _first_error(alone):
        return Finding("failed", error, advice)
    if sum(taken) > 1 or not all(alone):
        return Finding("failed", "two holders at once", advice)
    return Finding("holds", "one holder at a time")


def visibility(group: Group) -> Finding:
    """a published file is seen"""
    path, limit = group.folder / "published", 2 * settings.current().lease_seconds
    path.exists()  # so that a client which caches "not found" does
    group.gather()

    def publish() -> None:
        draft = group.folder / "draft"
        draft.write_text("rows")
        draft.rename(path)

    def see() -> float | None:
        began = time.monotonic()
        while time.monotonic() - began < limit:
            mounts.revalidate(str(group.folder))
            mounts.look_up_again(str(path))
            with suppress(FileNotFoundError):
                if path.read_text() == "rows":
                    return time.monotonic() - began
            time.sleep(0.01)
        return None

    published = group.gather(_outcome(publish) if group.rank == 0 else None)
    delays = group.gather(_outcome(see))
    if (error := _first_error(published) or _first_error(delays)) or None in delays:
        advice = "Ranks may repeat work that another has finished. Shorten the mount's caching."
        return Finding("failed", error or f"not within {limit:g} s", advice)
    return Finding("holds", f"{max(delays):.2f} s after a rank is told of it")


def takeover(group: Group) -> Finding:
    """a killed holder is replaced"""
    config, target = settings.current(), str(group.folder / "orphaned")

    def hold_and_die() -> None:
        options: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        environ = {**os.environ, "PYTHONPATH": python_path()}
        with subprocess.Popen([sys.executable, "-c", _HOLD, target], env=environ, **options) as holder:
            took = holder.stdout is not None and holder.stdout.readline().strip() == b"True"
            holder.send_signal(signal.SIGKILL)
        if not took:
            raise OSError("it could not take the lease")

    def succeed() -> float | None:
        began = time.monotonic()
        return time.monotonic() - began if _wait(claim, 2 * config.lease_seconds + 1) else None

    claim = Claim(Lease(target, config), None)
    died = group.gather(_outcome(hold_and_die) if group.rank == 0 else None)
    # Where there is another host, it has to do without seeing that the process is gone.
    tries = group.hosts[group.rank] != group.hosts[0] or len(set(group.hosts)) == 1
    results = group.gather(_outcome(succeed) if tries and died[0] is None else None)
    claim.lease.release()
    winners = [seconds for seconds in results if isinstance(seconds, float)]
    if (error := _first_error(died) or _first_error(results)) or len(winners) != 1:
        advice = "A job that follows a killed one may wait or race. Use another filesystem for the cache."
        return Finding("failed", error or f"{len(winners)} ranks took over", advice)
    return Finding("holds", f"after {winners[0]:.1f} s, with a lease time of {config.lease_seconds:g} s")


def _square(batch: dict[str, list[int]]) -> dict[str, list[int]]:
    time.sleep(0.5)
    return {"y": [x * x for x in batch["x"]]}


def shared_map(group: Group) -> Finding:
    """one map is shared"""
    if not all(group.gather(util.find_spec("datasets") is not None)):
        return Finding("not checked", "datasets is not installed on every host")
    if any(group.gather(mounts.object_store(str(group.folder)))):
        return Finding("not checked", "ranks would race on an object store, which can crash its mount")
    saved, calls = group.folder / "numbers", group.folder / "calls"

    def prepare() -> None:
        import datasets

        datasets.logging.disable_progress_bar()
        if group.rank == 0:
            calls.mkdir()
            datasets.Dataset.from_dict({"x": list(range(_ROWS))}).save_to_disk(str(saved))

    def run() -> bool:
        mounts.revalidate(str(group.folder))
        data = sys.modules["datasets"].load_from_disk(str(saved))
        work = harness.watched("cluster", lambda _: Path(calls, os.urandom(8).hex()).touch(), _square)
        mapped = data.map(work, batched=True, num_proc=_SHARDS)
        return list(mapped["y"]) == [x * x for x in range(_ROWS)]

    def count() -> int:
        mounts.revalidate(str(calls))
        return len(os.listdir(calls))

    error = _first_error(group.gather(_outcome(prepare)))
    right = [] if error else group.gather(_outcome(run))
    done = group.gather(_outcome(count) if group.rank == 0 else None)[0]
    advice = "Check `hfpatch status` on each host, and that all have one Python and one path to the cache."
    if (error := error or _first_error(right)) or not all(right):
        return Finding("failed", error or "wrong rows", advice)
    if done != _SHARDS:
        return Finding("failed", f"{_SHARDS} shards were computed {done} times", advice)
    return Finding("holds", "each shard was computed once")


CHECKS = (flock, leases, visibility, takeover, shared_map)
