"""What a generated script imports: barriers between its ranks, and a record of what it can see."""

import hashlib
import json
import logging
import os
import random
import signal
import sys
import time

steps = 0


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)


def meet(name, count, seconds):
    with open(os.path.join(os.environ["PROBE"], name), "ab", buffering=0) as file:
        file.write(b".")
        wait_until(lambda: os.fstat(file.fileno()).st_size >= count, seconds)


def _hold(step, row, seconds):
    if row % 16 == 0:
        meet(f"hold-{step}-{row}", int(os.environ["PROBE_SIZE"]), seconds)
        time.sleep(0.03)  # Or on stock one worker may take two shards.


def _act(record):
    ACTIONS[record.msg[0]](*record.msg[1:])


# A function that only logs stays pure, so this filter holds it up from outside.
ACTIONS = {"hold": _hold}
OUTSIDE = logging.getLogger("outside")
OUTSIDE.setLevel(logging.INFO)
OUTSIDE.addFilter(_act)


def hold(step, row, seconds=0.4):
    """Keeps a map open at its first rows, so that every rank has missed the cache before any fills it."""
    OUTSIDE.info(["hold", step, row, seconds])


def describe(value):
    if isinstance(value, dict) and value and all(hasattr(part, "cache_files") for part in value.values()):
        return {name: describe(part) for name, part in value.items()}
    if not hasattr(value, "cache_files"):
        return {"value": repr(value)}
    return {
        "rows": repr(value.with_format(None)[:]),
        "formatted": repr(value[:2]),
        "features": repr(value.features),
        "info": repr(value.info),
        "format": repr(value.format),
        "fingerprint": value._fingerprint,
        "cache_files": value.cache_files,
    }


def random_state():
    _, words, *rest = sys.modules["numpy"].random.get_state()
    return hashlib.sha256(repr((random.getstate(), words.tolist(), rest)).encode()).hexdigest()


def note(key, value):
    with open(os.path.join(os.environ["PROBE"], f"seen-{os.environ['RANK']}"), "a") as file:
        file.write(json.dumps([key, value]) + "\n")


def step(number, call, data, state):
    """Run one step on all ranks together. Return its result if that is a dataset, and otherwise `data`."""
    global steps
    steps = number
    meet(f"step-{number}", int(os.environ["PROBE_SIZE"]), 30)
    result = None
    try:
        result = call(data)
        note(f"step {number}", describe(result))
    except Exception as error:
        note(
            f"step {number}",
            {"error": type(error).__name__, "message": str(error), "cause": str(error.__cause__)},
        )
    note(f"step {number} random state", random_state())
    note(f"step {number} state", repr(state))
    return result if hasattr(result, "_fingerprint") else data


def finish():
    umask = os.umask(0)
    os.umask(umask)
    note("environment", {name: value for name, value in os.environ.items() if "PATCH" not in name})
    note("process", {"umask": umask, "folder": os.getcwd(), "children": len(children())})
    note("handlers", [str(signal.getsignal(number)).partition(" at ")[0] for number in range(1, 32)])
    note("blocked", sorted(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, []))))


def children():
    return sys.modules["multiprocess"].active_children() + sys.modules["multiprocessing"].active_children()
