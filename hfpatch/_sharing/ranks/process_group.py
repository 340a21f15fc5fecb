"""What can be seen of torch's default process group, without importing torch."""

from __future__ import annotations

import sys
from typing import Any


def distributed() -> Any:
    """`torch.distributed` if it has a process group, and otherwise None."""
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def collectives() -> int | None:
    """A number that changes when this process begins a collective, or None if there is none to read."""
    try:
        return int(distributed().group.WORLD._get_sequence_number_for_group())
    except Exception:  # no group, or a backend that does not count
        return None
