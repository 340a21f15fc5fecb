"""worker-watch: a worker that dies, raises, sticks or loses its rank is noticed and explained.

Stock hangs or says "abruptly died" with no cause, is silent about an error until all shards end,
and leaves the workers of a killed rank running. A map, build or stream that sticks in the job's own
process gets the same report.

Work in the job's own process is not reported while native code keeps the GIL. A stream that takes the whole
stall time to fill a shuffle buffer is reported as stuck.

See https://github.com/huggingface/datasets/pull/5976
"""

from __future__ import annotations

from types import GeneratorType
from typing import ContextManager, Iterable, Iterator, TypeVar

from hfpatch._engine import settings
from hfpatch._engine.call import Call
from hfpatch._pools.workers import child, watchdog

T = TypeVar("T")

_BUILD = "a build"


def watched(steps: Iterable[T], name: str = "map") -> Iterator[T]:
    """Watch the steps of a shard or a build. In a worker that is left to the worker's rank."""
    if child.in_worker():
        return iter(steps)
    return watchdog.watched(steps, settings.current().stall_seconds, name)


def map_steps(call: Call) -> object:
    return watched(call())


def map_rows(bar: Call) -> object:
    """Before 2.10 only its progress bar shows that a shard moves."""
    bar.wrap_first(watched)
    return bar()


def build(call: Call) -> ContextManager[object]:
    """Until its first row, a build downloads, extracts and runs the job's `_split_generators`."""
    return watchdog.unstepped(settings.current().stall_seconds, _BUILD)


def build_steps(call: Call) -> object:
    return watched(call(), _BUILD)


def build_rows(call: Call) -> object:
    """Before 2.7 only its progress bar shows that a build moves."""
    call.args = (watched(call.args[0], _BUILD), *call.args[1:])
    return call()


def stream(call: Call) -> object:
    rows = call()
    if child.in_worker() or not isinstance(rows, GeneratorType):
        return rows
    return watchdog.watched_stream(rows, settings.current().stall_seconds)
