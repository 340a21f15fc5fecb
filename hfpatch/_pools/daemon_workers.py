"""daemon-workers: `num_proc` works in a daemonic process, such as a pool's or a `DataLoader`'s worker.

Python forbids it children, which would be left behind when it is ended. While a call with `num_proc`
runs, the process does not count as daemonic. worker-watch ends the workers with their parent.
See https://github.com/huggingface/datasets/issues/6089
"""

from __future__ import annotations

import sys
from contextlib import contextmanager, nullcontext
from typing import ContextManager, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call


@contextmanager
def allowed_children() -> Iterator[None]:
    """`datasets` opens pools of both packages, and each keeps its own note of what the process is."""
    packages = (sys.modules[name] for name in ("multiprocess", "multiprocessing") if name in sys.modules)
    configs = [package.current_process()._config for package in packages]
    daemonic = [config for config in configs if config.get("daemon")]
    for config in daemonic:
        _decisions.fired("daemon-workers", "it let a daemonic process have workers")
        config["daemon"] = False
    try:
        yield
    finally:
        for config in daemonic:
            config["daemon"] = True


def with_workers(call: Call) -> ContextManager[None]:
    """Allow children if the call has a `num_proc`. A writer keeps that as an attribute."""
    has_workers = call.get("num_proc", getattr(call.args[0], "num_proc", None))
    return allowed_children() if has_workers else nullcontext()


def as_parent(call: Call) -> ContextManager[None]:
    return allowed_children()
