"""From 2.20 to 4.0 a WebDataset field such as `Meta.json` raises a `KeyError`.

Stock stores a field under its name in lower case, and looks for it under its own name to decode it. Such a
field now keeps its name. The fields that stock does not decode stay in lower case, as a job may expect.
See https://github.com/huggingface/datasets/pull/7726
"""

from __future__ import annotations

import os
import sys
from typing import IO, Iterable, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call


def samples(call: Call) -> Iterator[dict[str, object]]:
    loader = call.args[0]
    packed = vars(sys.modules[loader.__module__]).get("SINGLE_FILE_COMPRESSION_EXTENSION_TO_PROTOCOL", ())
    names: dict[str, str] = {}

    def lowered(members: Iterable[tuple[str, IO[bytes]]]) -> Iterator[tuple[str, IO[bytes]]]:
        for path, file in members:
            field = path.rpartition("/")[2].partition(".")[2]
            rest, _, ending = field.rpartition(".")
            ending = rest.rpartition(".")[2] if ending in packed else ending
            if field != field.lower() and ending in loader.DECODERS:
                _decisions.fired("failed-calls", "it decoded a WebDataset field that has a capital")
                alias = f"{os.fsencode(field).hex()}.{field.lower()}"  # No other spelling shares it.
                names[alias] = field
                path = path[: -len(field)] + alias
            yield path, file

    call.set("tar_iterator", lowered(call.get("tar_iterator")))
    for sample in call():
        yield {names.get(name, name): value for name, value in sample.items()}
