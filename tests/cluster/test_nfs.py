"""Kernel NFS. One guest runs all the checks that are selected; CHAOS_ROUNDS sets the chaos run's length."""

import os

import pytest

from cluster import checks, guest
from cluster.nfs import MOUNTS

ROUNDS = int(os.environ.get("CHAOS_ROUNDS", 3))
JOBS = ["shared_job", "own_draws", "verify_cluster", "save_over_a_mapped_file", "chaos"]
CASES = [
    *((name, check.__name__) for name in MOUNTS for check in checks.PROTOCOL),
    *((name, "paused_server") for name in ("v3-nolock", "v4.1")),
    *((name, "bulk_chaos") for name in ("v3-nocto", "v4.1")),
    ("v3-nolock", "stock_job"),
    ("v3-nocto", "many_exchanges"),
    *((name, check) for name in ("v3-nocto", "v4.1") for check in JOBS),
    *((name, "shared_job") for name in ("v3-nolock", "v4.2-nocto", "v4.2-root-squash")),
]
BRIEF = {
    *(("v3-nocto", check.__name__) for check in checks.PROTOCOL),
    *[("v4.1", "once_in_bulk"), ("v4.1", "paused_server"), ("v3-nocto", "bulk_chaos")],
}


@pytest.fixture(scope="module")
def results(request, place):
    cases = [item.callspec.params for item in request.session.items if item.module is request.module]
    plan = [(c["mount"], c["check"], {"rounds": ROUNDS} if c["check"] == "bulk_chaos" else {}) for c in cases]
    return guest.boot(place, plan, 300 + 120 * len(plan) + 60 * ROUNDS)


@pytest.mark.parametrize(
    ("mount", "check"), [pytest.param(*case, marks=[pytest.mark.brief] * (case in BRIEF)) for case in CASES]
)
def test_on_nfs(results, mount, check):
    finished, printed = results
    assert (mount, check) in finished, printed
    print(mount, check, finished[mount, check])
    assert "error" not in finished[mount, check], finished[mount, check]["error"] + printed
