"""Many claims that wait at once, at the cost of about one."""

from __future__ import annotations

import itertools
from typing import Dict, Mapping

from hfpatch._sharing.leases.claim import Claim, Outcome

_FIRST_PAUSE = 0.25  # seconds; no holder is being watched yet


class Claims(Dict[str, Claim]):
    """Only one of the leases that a host holds is watched.

    If that one falls silent, all of them are watched.
    """

    def __init__(self, claims: Mapping[str, Claim]) -> None:
        super().__init__(claims)
        self._watched: dict[object, Claim] = {}  # by the holder's host
        self._turns = itertools.count()
        self._last_turn: dict[Claim, int] = {}  # when each was polled

    def poll(self, path: str) -> Outcome | None:
        claim = self[path]
        host = _host(claim)
        is_covered = claim.lease.holder.present and self._is_covered(claim, host)
        self._last_turn[claim] = next(self._turns)
        if is_covered:
            return None
        outcome = claim.poll()
        if self._watched.get(host) is claim and (outcome is not None or _host(claim) != host):
            del self._watched[host]
        return outcome

    def longest_pause(self) -> float:
        return max((claim.longest_pause() for claim in self._watched.values()), default=_FIRST_PAUSE)

    def _is_covered(self, claim: Claim, host: object) -> bool:
        """Whether a look at another of the host's leases has stood for this one since its last turn.

        The caller may drop the watched claim at any time, as after an error. This one then takes its place.
        """
        watched = self._watched.get(host)
        if watched is not None and self._last_turn[watched] > self._last_turn.get(claim, -1):
            return not watched.lease.holder.suspect
        self._watched[host] = claim
        return False


def _host(claim: Claim) -> tuple[str, ...]:
    """Who holds the claim's lease: another host as a whole, or one process of this host, whose death can be
    seen at once.
    """
    holder = claim.lease.holder
    keys = ("host", "pid_space", "pid") if holder.is_on_this_host() else ("host", "pid_space")
    return tuple(str(holder.record.get(key)) for key in keys)
