"""build-lock: building, downloading and extracting run once, whatever `flock` does on the cache.

Stock relies on `flock`. Where that excludes nobody, ranks build into one ``.incomplete`` folder
and delete each other's work; where it raises, they hang. Extraction also checks for its result
outside the lock, and so takes a half-filled folder for whole. Here each step still takes stock's
lock where it works, then a lease, and its output appears whole or not at all.
"""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import sys
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ContextManager, Iterator

from hfpatch._engine import settings
from hfpatch._engine.patch import Call, Hook, Patch, Release
from hfpatch._mechanisms.host import processes
from hfpatch._mechanisms.leases import build, files, flock
from hfpatch._mechanisms.leases.lease import Lease
from hfpatch._patches import _datasets
from hfpatch._patches._datasets import BUILDER

_FILES = "datasets.utils.file_utils"
_EXTRACT = "datasets.utils.extract"


def _hooks(release: Release) -> list[Hook]:
    prepare = inspect.unwrap(sys.modules[BUILDER].DatasetBuilder.download_and_prepare)
    if not any(getattr(const, "co_name", None) == "incomplete_dir" for const in prepare.__code__.co_consts):
        raise TypeError("DatasetBuilder.download_and_prepare has no incomplete_dir")
    scripts = "datasets.load" if release < (2, 19) else _datasets.PY_UTILS
    return [
        Hook(BUILDER, "DatasetBuilder.download_and_prepare", _prepare, ("download_mode",)),
        Hook(BUILDER, "contextlib.contextmanager", _swap_incomplete_dir),
        Hook(BUILDER, "FileLock", _builder_lock),
        Hook(_FILES, "get_from_cache", _download, ("force_download",)),
        Hook(_FILES, "FileLock", _download_lock),
        Hook(_FILES, "shutil.move", _finish_download),
        Hook(
            _EXTRACT,
            "ExtractManager.extract",
            _extract if release >= (2, 8) else _extract_before_2_8,
            ("force_extract",),
        ),
        Hook(_EXTRACT, "FileLock", _extraction_lock),
        *([Hook(scripts, "FileLock", _script_lock)] if release < (4, 0) else []),
    ]


PATCH = Patch(
    name="build-lock",
    cures="races in downloading, extracting and building",
    targets=(_datasets.target(_hooks),),
    upstream="https://github.com/huggingface/datasets/issues/7900",
)


class _Produced(Exception):
    """Leaves stock's code once another process turns out to have produced this path."""


# What the outer hook of each step knows, for the hooks that stock's code reaches inside it.
_step: ContextVar[SimpleNamespace | None] = ContextVar("step", default=None)


def _within(function: Any, **step: Any) -> Any:
    token = _step.set(SimpleNamespace(**step))
    try:
        return function()
    finally:
        _step.reset(token)


def _current(kind: str) -> Any:
    step = _step.get()
    return step if step is not None and step.kind == kind else None


def _stock_lock(path: str, target: str) -> ContextManager[None]:
    """Stock's lock on `path`, which guards `target`."""
    path = os.path.abspath(os.path.expanduser(path))
    try:
        longest = min(255, os.statvfs(os.path.dirname(path)).f_namemax)
    except (OSError, AttributeError):
        longest = 255
    if len(os.fsencode(os.path.basename(path))) > longest:
        # Stock shortens the name with hash(), which processes agree on only under a fixed seed.
        stock = sys.modules[BUILDER].FileLock.__wrapped__
        path = stock(path).lock_file if processes.hash_seed_is_fixed() else files.beside(path, "", ".lock")
    return flock.where_it_works(path, Lease(target, settings.current()))


# Building


def _prepare(call: Call) -> Any:
    mode = call.get("download_mode")
    reuse = getattr(mode, "value", mode) in (None, "reuse_dataset_if_exists")
    while True:
        with contextlib.suppress(_Produced):  # Stock then finds the dataset cached, and loads its info.
            return build.until_kept(
                lambda patience: _within(call, kind="build", reuse=reuse, patience=patience)
            )


def _builder_lock(call: Call) -> Any:
    path = os.fspath(call.args[0])
    if ".hfpatch-" in os.path.basename(path):  # It guards a file in our staging folder, which is private.
        return contextlib.nullcontext()
    return _stock_lock(path, path[: -len("_builder.lock")] if path.endswith("_builder.lock") else path)


def _swap_incomplete_dir(call: Call) -> Any:
    """Stock defines `incomplete_dir` afresh in each call that has something to build."""
    stock, step = call(), _current("build")
    if step is None or getattr(stock, "__name__", None) != "incomplete_dir":
        return stock
    return lambda folder: stock(folder) if "://" in folder else _build_folder(folder, step)


@contextlib.contextmanager
def _build_folder(folder: str, step: Any) -> Iterator[str]:
    info = os.path.join(folder, "dataset_info.json")
    done = (lambda: os.path.exists(info)) if step.reuse else None
    with build.exclusive(folder, done, settings.current(), step.patience) as work:
        if work is None:
            raise _Produced(folder)
        os.makedirs(work.staging)
        yield work.staging
        files.sync(work.staging)
        work.publish()


@contextlib.contextmanager
def _script_lock(call: Call) -> Iterator[None]:
    """Before 4.0, a dataset script is copied into the modules cache under this lock."""
    path = os.fspath(call.args[0])
    with _stock_lock(path, path), build.exclusive(path, None, settings.current(), 0.0):
        yield


# Downloading


def _download(call: Call) -> Any:
    force = call.get("force_download")
    try:
        return build.until_kept(
            lambda patience: _within(call, kind="download", force=force, patience=patience)
        )
    except _Produced as produced:
        return produced.args[0]


def _download_lock(call: Call) -> Any:
    step = _current("download")
    return call() if step is None else _downloading(os.fspath(call.args[0]), step)


@contextlib.contextmanager
def _downloading(lock: str, step: Any) -> Iterator[None]:
    target = lock[: -len(".lock")]
    done = None if step.force else lambda: os.path.exists(target)
    with _stock_lock(lock, target), build.exclusive(target, done, settings.current(), step.patience) as work:
        if work is None:
            raise _Produced(target)
        step.work = work
        # An earlier holder may still be writing to this file, and another user's is read-only.
        if work.lease.holders or not os.access(target + ".incomplete", os.W_OK):
            files.remove(target + ".incomplete")
        yield


def _finish_download(call: Call) -> Any:
    step = _current("download")
    if step is not None:
        files.sync(call.args[0])
        step.work.check()
    return call()


# Extracting


def _extract(call: Call, lock_input: bool = False) -> Any:
    manager, force = call.get("self"), call.get("force_extract", False)

    def extract(archive: str, output: str, *args: Any, **kwargs: Any) -> None:
        def attempt(patience: float) -> None:
            with build.exclusive(
                output, lambda: not manager._do_extract(output, force), settings.current(), patience
            ) as work:
                if work is not None:
                    _within(
                        lambda: manager.extractor.extract(archive, work.staging, *args, **kwargs),
                        kind="extract",
                    )
                    if os.path.lexists(work.staging):  # An empty archive leaves nothing.
                        files.sync(work.staging)
                        work.publish()

        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(output), exist_ok=True)
        with _stock_lock(f"{archive}.lock" if lock_input else str(Path(output).with_suffix(".lock")), output):
            build.until_kept(attempt)

    # Stock's method, made to always call `extract`, which checks for the result inside the lock.
    always = copy.copy(manager)
    always.extractor = type("Extractor", (manager.extractor,), {"extract": staticmethod(extract)})
    call.set("self", always)
    call.set("force_extract", True)
    return call()


def _extract_before_2_8(call: Call) -> Any:
    return _extract(call, lock_input=True)


def _extraction_lock(call: Call) -> Any:
    path = os.fspath(call.args[0])
    return contextlib.nullcontext() if _current("extract") else _stock_lock(path, path)
