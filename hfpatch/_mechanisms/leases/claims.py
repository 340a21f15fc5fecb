"""Many claims that wait at once, at the cost of about one."""

from __future__ import annotations

from typing import Dict, Mapping

from hfpatch._mechanisms.leases.claim import Claim, Outcome

_FIRST_PAUSE = 0.25  # seconds; no holder is being watched yet


class Claims(Dict[str, Claim]):
    """Of the leases that one host holds, only the first is watched. If it falls silent, all of them are."""

    def __init__(self, claims: Mapping[str, Claim]) -> None:
        super().__init__(claims)
        self._watched: dict[object, Claim] = {}  # by the holder's host

    def poll(self, path: str) -> Outcome | None:
        claim = self[path]
        host = _host(claim)
        first = self._watched.setdefault(host, claim) if claim.lease.holder.present else claim
        if first is not claim and not first.lease.holder.suspect:
            return None
        outcome = claim.poll()
        if self._watched.get(host) is claim and (outcome is not None or _host(claim) != host):
            del self._watched[host]
        return outcome

    def longest_pause(self) -> float:
        return max((claim.longest_pause() for claim in self._watched.values()), default=_FIRST_PAUSE)

    def leave(self, path: str) -> None:
        """It will not be polled again, so another of its host's leases must be watched."""
        self._watched = {host: claim for host, claim in self._watched.items() if claim is not self[path]}


def _host(claim: Claim) -> tuple[str, ...]:
    """On our own host each process counts as one, since its death can be seen at once."""
    holder = claim.lease.holder
    keys = ("host", "pid_space", "pid") if holder.is_on_this_host() else ("host", "pid_space")
    return tuple(str(holder.record.get(key)) for key in keys)
