"""Cures hangs, oversubscription and cache races in pinned Hugging Face libraries.

Importing this package activates it. Under ``sitecustomize`` every Python process pays for this
file and the import trigger, so everything else is imported only when it is needed.
"""

from hfpatch import _trigger

__all__ = ["activate", "deactivate", "once", "status", "usable_cpus"]
__version__ = "0.1.0"

TYPE_CHECKING = False  # Saves importing `typing`; type checkers go by the name.
if TYPE_CHECKING:
    import os
    from contextlib import AbstractContextManager

    from hfpatch._engine.registry import Status
del TYPE_CHECKING

# Each patch is the file of that name in `_patches`. It is loaded when one of these modules is.
_trigger.CATALOG.update(
    {
        "pool-exit": ("datasets",),
        "worker-cap": ("datasets",),
        "worker-watch": ("datasets",),
        "cache-lock": ("datasets",),
        "build-lock": ("datasets",),
        "stable-fingerprint": (
            "datasets",
            "transformers.tokenization_utils_fast",
            "transformers.tokenization_utils_tokenizers",
        ),
        "main-first": ("accelerate", "transformers.training_args"),
        "dataloader-args": ("torch",),
        "dataloader-cap": ("torch",),
        "tfds-workers": ("tensorflow_datasets.scripts.cli.build",),
    }
)


def activate() -> None:
    """Patch the libraries that are loaded now, and the others as they are imported."""
    _trigger.install()


def deactivate() -> None:
    """Restore every original, and patch nothing more until `activate` is called."""
    from hfpatch._engine import registry

    _trigger.uninstall()
    registry.undo_all()


def status() -> "list[Status]":
    """Return one record per patch: ``name``, ``target``, ``version``, ``state`` and ``reason``."""
    from hfpatch._engine import registry

    return registry.status()


def usable_cpus() -> int:
    """Return how many CPUs this process can use, given its affinity mask and cgroup quotas."""
    from hfpatch._mechanisms.host import cpus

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
    from hfpatch._mechanisms.leases import marker

    return marker.once(path, settings.current())


activate()
