"""Cures hangs, oversubscription and cache races in pinned Hugging Face libraries.

Importing this package activates it. Under ``sitecustomize`` every Python process pays for this
file and the import trigger, so everything else is imported only when it is needed.
"""

import sys as _sys

from hfpatch import _trigger

__all__ = ["activate", "deactivate", "once", "status", "usable_cpus"]
__version__ = "0.4.0"

TYPE_CHECKING = False  # Saves importing `typing`; type checkers go by the name.
if TYPE_CHECKING:
    import os
    from contextlib import AbstractContextManager

    from hfpatch._engine.status import Status
del TYPE_CHECKING

# The target modules of `_table`, which is loaded only when one of them is.
_WATCHED = (
    "datasets",
    "datasets.builder",
    "datasets.config",
    "transformers.tokenization_utils_fast",
    "transformers.tokenization_utils_tokenizers",
    "transformers.training_args",
    "accelerate",
    "torch",
    "torchvision",
    "tensorflow_datasets.scripts.cli.build",
)


def _on_import(module: str, ran: bool) -> None:
    try:
        if "hfpatch._table" not in _sys.modules:
            _trigger.check_files_unchanged()
        from hfpatch._engine import registry, status  # noqa: F401 (It must answer whatever happens later.)
        from hfpatch._table import TABLE
    except (ImportError, OSError) as error:
        import logging

        _trigger.uninstall()
        logging.getLogger("hfpatch").warning(
            "hfpatch cannot be loaded (%s). The job runs as on stock.", error
        )
        return
    registry.on_import(TABLE, module, ran)


def activate() -> None:
    """Patch the libraries that are loaded now, and the others as they are imported."""
    _trigger.install(_WATCHED, _on_import)
    if "datasets.config" in _sys.modules and "datasets" not in _sys.modules:
        from hfpatch._log import warn_once

        warn_once("came too late to help: importing datasets has already failed. Import hfpatch first.")


def deactivate() -> None:
    """Restore every original, and patch nothing more until `activate` is called."""
    from hfpatch._engine import registry

    _trigger.uninstall()
    registry.undo_all()


def status() -> "list[Status]":
    """One record a patch: ``name``, ``target``, ``version``, ``state``, ``reason``, ``replaces``."""
    from hfpatch._engine import status
    from hfpatch._table import TABLE

    return status.of_all(TABLE)


def usable_cpus() -> int:
    """Return how many CPUs this process can use, given its affinity mask and cgroup quotas."""
    from hfpatch._host import cpus

    return cpus.measure().usable


def once(path: "str | os.PathLike[str]") -> "AbstractContextManager[bool]":
    """Give ``True`` to one process, and ``False`` to all others once that one has finished.

    ::

        with hfpatch.once("/shared/corpus") as todo:
            if todo:
                download("/shared/corpus")

    If the block raises or its process dies, the next process gets ``True``. Success is recorded
    in ``<path>.hfpatch-done``; delete that file to run the block again.
    """
    from hfpatch._engine import settings
    from hfpatch._sharing.leases import marker

    return marker.once(path, settings.current())


activate()
