"""Of the scripts that stock has cached for a dataset, the one that has built a given entry."""

from __future__ import annotations

import dataclasses
import importlib.util
from typing import Any

from hfpatch._fixes.hub.entries import Entry
from hfpatch._stock import Builder, is_of_script


def has_made(builder: Builder, entry: Entry) -> bool:
    """Whether the entry is of some revision of this builder's script."""
    return is_of_script(builder) and builder.name == entry.info.get("builder_name")


def module_of(entry: Entry, newest: Any) -> Any:
    """The module of the script that built `entry`.

    None if that script is the `newest`, which stock takes, or is not in the cache of modules. A script's hash
    names both its package and the last folder of its entries.
    """
    wanted = entry.folder.rpartition("/")[2]
    if newest.hash not in newest.module_path.split(".") or wanted == newest.hash or len(wanted) != 64:
        return None
    if importlib.util.find_spec(newest.module_path.rpartition(".")[0].replace(newest.hash, wanted)) is None:
        return None

    def replaced(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value.replace(newest.hash, wanted) if isinstance(value, str) else value
            for name, value in fields.items()
        }

    return dataclasses.replace(
        newest, **{**replaced(vars(newest)), "builder_kwargs": replaced(newest.builder_kwargs)}
    )
