"""What a trusted function may change in its process, and a rank that loads its rows would lack."""

from __future__ import annotations

import pickle
import random
import sys

from hfpatch._sharing.ranks import process_group


def now() -> dict[str, object]:
    """The state of this process.

    Each key completes the message "the function has ...", for when its value changes.
    """
    return {
        "drawn from the global generator of random": random.getstate(),
        "drawn from the global generator of numpy": pickle.dumps(
            sys.modules["numpy"].random.get_state(legacy=False)
        ),
        "imported torch or drawn from its global generator": _generators_of_torch(),
        "begun a collective": process_group.collectives(),
    }


def _generators_of_torch() -> list[bytes] | None:
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "default_generator"):  # Another thread may be importing it.
        return None
    on_devices = getattr(sys.modules.get("torch.cuda"), "default_generators", ())
    return [bytes(each.get_state().numpy()) for each in (torch.default_generator, *on_devices)]
