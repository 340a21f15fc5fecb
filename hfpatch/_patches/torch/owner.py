"""The one hook on `DataLoader.__init__`."""

from __future__ import annotations

from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._engine.registry import is_applied
from hfpatch._patches.torch import dataloader_args, dataloader_cap


def hooks(release: Release) -> list[Hook]:
    needs = ("num_workers", *dataloader_args.NEED_WORKERS)
    return [Hook("torch.utils.data.dataloader", "DataLoader.__init__", _init, needs)]


def _init(call: Call) -> None:
    if is_applied("dataloader-cap", "torch"):
        dataloader_cap.adjust(call)
    if is_applied("dataloader-args", "torch"):
        dataloader_args.adjust(call)
    call()
