"""Faults of building and extracting. One host cannot have a broken `flock`, so that is simulated."""

from __future__ import annotations

import errno
import os
import tarfile
from pathlib import Path
from typing import Any, Callable, Iterator

from hfpatch._commands.scenarios import harness
from hfpatch._commands.scenarios.harness import Result, Scenario


def build(cache: Path, midway: Callable[[], Any], **options: object) -> list[int]:
    """Build a dataset of 100 numbers, as `load_dataset` would, and return them."""
    import datasets

    class Numbers(datasets.GeneratorBasedBuilder):  # type: ignore[misc]
        # Passes for a packaged builder. Some releases put a lock file beside any other's source.
        __module__ = "datasets.packaged_modules.text.text"

        def _info(self) -> object:
            return datasets.DatasetInfo(features=datasets.Features({"x": datasets.Value("int64")}))

        def _split_generators(self, dl_manager: object) -> list[object]:
            return [datasets.SplitGenerator("train")]

        def _generate_examples(self) -> Iterator[tuple[int, dict[str, int]]]:
            for x in range(100):
                if x == 50:
                    midway()
                yield x, {"x": x}

    builder = Numbers(cache_dir=str(cache))
    builder.download_and_prepare(**options)
    return list(builder.as_dataset(split="train")["x"])


def _race_to_build(folder: Path, flock: Callable[..., None]) -> Result:
    import fcntl

    import datasets  # noqa: F401  (once, before the ranks fork)

    fcntl.flock = flock
    harness.arm()
    results = harness.ranks(
        4, lambda _: build(folder / "cache", lambda: harness.gather(folder / "builds", 4))
    )
    failed = sum(result != list(range(100)) for result in results)
    return (
        (False, f"{failed} of 4 ranks fail")
        if failed
        else harness.times_done(harness.tally(folder / "builds", 0), 1)
    )


def blind_flock(folder: Path) -> Result:
    return _race_to_build(folder, lambda *_: None)


def failing_flock(folder: Path) -> Result:
    def refuse(*_: object) -> None:
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    return _race_to_build(folder, refuse)


def partial_extraction(folder: Path) -> Result:
    from datasets.utils.extract import ExtractManager

    (folder / "member").write_text("text")
    with tarfile.open(folder / "archive.tar", "w") as archive:
        for number in range(20):
            archive.add(folder / "member", f"{number}.txt")
    write_member = tarfile.TarFile.makefile

    def write_slowly(self: Any, member: Any, path: str) -> None:
        write_member(self, member, path)
        if member.name == "9.txt":  # Half way, let the other ranks come and look.
            (folder / "half").touch()
            harness.wait_until(lambda: harness.tally(folder / "looked", 0) >= 3, 1.5)

    def work(rank: int) -> int:
        if rank > 0:
            harness.wait_until((folder / "half").exists)
        count = len(os.listdir(ExtractManager(str(folder / "cache")).extract(str(folder / "archive.tar"))))
        harness.tally(folder / "looked")
        return count

    tarfile.TarFile.makefile = write_slowly  # type: ignore[assignment]
    short = sum(count != 20 for count in harness.ranks(4, work))
    return not short, f"{short} of 4 see part of it" if short else "all see all of it"


SCENARIOS = (
    Scenario("build-lock", "flock excludes nobody (mocked)", blind_flock),
    Scenario("build-lock", "flock raises ENOLCK (mocked)", failing_flock, hangs=True),
    Scenario("build-lock", "4 ranks extract one archive", partial_extraction),
)
