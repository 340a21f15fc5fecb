"""What scenarios are made of: small datasets, ranks that start together, and a count of work done."""

from __future__ import annotations

import ctypes.util
import logging
import multiprocessing
import os
import re
import shutil
import tempfile
import time
import traceback
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Callable, Tuple

from hfpatch import _filenames
from hfpatch._host import memory

LIMIT_SECONDS = 150
ARMED = "armed"

Result = Tuple[bool, str]


@dataclass(frozen=True)
class Scenario:
    patch: str
    fault: str
    run: Callable[[Path], Result]
    needs: tuple[str, ...] = ("datasets",)  # distributions
    since: tuple[int, ...] = ()  # the release of the first of them that has the feature at all
    hangs: bool = False  # stock may hang, so it is not waited for long
    library: str | None = None  # a C library that it calls
    gigabytes: int = 0  # of memory, and of disk, for each of the two runs

    @property
    def name(self) -> str:
        return self.run.__name__.replace("_", "-")

    def missing(self) -> str | None:
        for name in self.needs:
            try:
                version = metadata.version(name)
            except metadata.PackageNotFoundError:
                return f"{name} is not installed"
            if name == self.needs[0] and tuple(map(int, re.findall(r"\d+", version))) < self.since:
                return f"{name} {version} lacks the feature"
        if self.library and not ctypes.util.find_library(self.library):
            return f"lib{self.library} is not installed"
        room = min(memory.available(), shutil.disk_usage(tempfile.gettempdir()).free)
        return (
            f"it needs {2 * self.gigabytes} GiB of memory and disk" if room < self.gigabytes * 2**31 else None
        )


def command(function: Callable[[Path], Any], folder: Path, result: Path) -> list[str]:
    """Python's arguments for running `function` in a fresh interpreter."""
    return [
        "-m",
        __name__.rpartition(".")[0],
        function.__module__,
        function.__name__,
        str(folder),
        str(result),
    ]


def arm() -> None:
    """Say that the slow set-up is over, and that from here a long wait is a hang."""
    Path(tempfile.gettempdir(), ARMED).touch()


def numbers(folder: Path, rows: int = 240) -> Any:
    """A dataset on disk, so that its transforms are cached beside it."""
    import datasets

    datasets.Dataset.from_dict({"x": list(range(rows))}).save_to_disk(str(folder / "numbers"))
    return datasets.load_from_disk(str(folder / "numbers"))


def ranks(count: int, work: Callable[[int], Any]) -> list[object]:
    """Run ``work(rank)`` in `count` forked processes, released together. A failure gives its name."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count)

    def rank(number: int, pipe: Any) -> None:
        os.environ["RANK"] = str(number)
        barrier.wait()
        try:
            pipe.send(work(number))
        except Exception as error:
            traceback.print_exc()
            pipe.send(type(error).__name__)

    started = []
    for number in range(count):
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=rank, args=(number, writer))
        process.start()
        writer.close()
        started.append((process, reader))
    results = []
    for process, reader in started:
        try:
            results.append(reader.recv())
        except EOFError:
            process.join()
            results.append(f"exit {process.exitcode}")
        process.join()
    return results


def tally(file: Path | str, amount: int = 1) -> int:
    """Add to a count that all processes share, and return it."""
    with open(file, "ab", buffering=0) as marks:
        marks.write(b"." * amount)
        return os.fstat(marks.fileno()).st_size


def watched(
    name: object, look: Callable[[Any], object], function: Callable[..., Any] = lambda rows: rows
) -> Any:
    """`function`, with `look` called on its rows first. It stays pure, whatever `look` does.

    All that it does itself is to log, and a filter of that logger calls `look`. Forks inherit the filter.
    So its work is counted, held up or broken from outside. Equal names give equal fingerprints and keys.
    """
    name = str(name)
    logger = logging.getLogger(f"watched {name}".replace(".", " "))
    logger.setLevel(logging.INFO)

    def drop(record: Any) -> bool:
        look(record.msg[1])
        return False

    logger.filters = [drop]

    def logs_first(rows: object, *args: object, **kwargs: object) -> object:
        logger.info((name, rows))
        return function(rows, *args, **kwargs)

    return logs_first


def wait_until(condition: Callable[[], Any], seconds: float = 60.0) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def gather(file: Path | str, count: int, seconds: float = 1.5) -> None:
    """A barrier inside the work, which holds a race open. Where a lock admits only one, it times out."""
    tally(file)
    wait_until(lambda: tally(file, 0) >= count, seconds)


def litter(folder: Path) -> list[str]:
    """What a finished job should not leave in `folder`. The entries of its results stay."""
    names = (
        path.name
        for path in folder.rglob("*")
        if not path.name.endswith((_filenames.ENTRY, _filenames.SOURCES))
    )
    return [name for name in names if name.startswith((".", "tmp"))]


def times_done(count: int, once: int) -> Result:
    return (True, "once") if count == once else (False, f"{count / once:.3g}x the work")


def expect(found: object, right: object) -> Result:
    return (True, "ok") if found == right else (False, "wrong result")
