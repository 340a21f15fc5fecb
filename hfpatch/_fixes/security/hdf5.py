"""Before 5.1 an HDF5 file can have its values read from any other file.

See https://github.com/huggingface/datasets/pull/8355
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Iterator

from hfpatch._engine.call import Call
from hfpatch._fixes.security import origins
from hfpatch._stock import Builder

_HDF5 = "datasets.packaged_modules.hdf5.hdf5"


def tables(call: Call) -> object:
    check = functools.partial(_check, builder=call.get("self"))
    call.set("files", origins.each_file(call.get("files"), check))
    return call()


def _check(file: str, builder: Builder) -> None:
    if origins.is_guarded(file, builder):
        import h5py

        open_file = vars(sys.modules[_HDF5]).get("open", open)  # Stock's own can open a URL.
        with open_file(file, "rb") as opened, h5py.File(opened, "r") as top:
            for name in _from_elsewhere(top, {top.id}):
                raise origins.refusal(file, f"{name!r} takes its values from another file")


def _from_elsewhere(group: Any, visited: set[object]) -> Iterator[str]:
    import h5py

    for name in group:
        link = group.get(name, getlink=True)
        # A soft link needs no look, since it leads to a hard link or an external one.
        member = group[name] if isinstance(link, h5py.HardLink) else None
        if isinstance(link, h5py.ExternalLink):
            yield name
        elif isinstance(member, h5py.Group) and member.id not in visited:
            visited.add(member.id)
            yield from _from_elsewhere(member, visited)
        elif isinstance(member, h5py.Dataset):
            sources = member.virtual_sources() if member.is_virtual else []
            if member.external or any(source.file_name != "." for source in sources):
                yield name
