"""Before 2.8 `sample_by="paragraph"` never ends, unless the file ends with an empty line.

See https://github.com/huggingface/datasets/pull/5319
"""

from __future__ import annotations

from typing import Iterator

import pyarrow

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._stock import Builder, TextConfig


def tables(call: Call) -> object:
    return _to_the_end(call) if call.get("self").config.sample_by == "paragraph" else call()


def _to_the_end(call: Call) -> Iterator[tuple[object, object]]:
    builder = call.get("self")
    is_nested = gates.loaded("datasets") >= (2, 4)
    files = (file for each in call.get("files") for file in (each if is_nested else [each]))
    for number, file in enumerate(files):
        for index, paragraphs in enumerate(_paragraphs(file, builder.config)):
            yield (number, index), _table(paragraphs, builder)


def _paragraphs(file: str, config: TextConfig) -> Iterator[list[str]]:
    """In the batches that stock makes, so that a file which it can read gives the same bytes."""
    from datasets.packaged_modules.text import text

    rest = ""
    open_file = vars(text).get("open", open)  # Stock's own can open a URL.
    with open_file(file, encoding=config.encoding, errors=getattr(config, "errors", None)) as opened:
        while chunk := opened.read(config.chunksize):
            *whole, rest = (rest + chunk + opened.readline()).split("\n\n")
            yield list(filter(None, whole))
    if rest:
        _decisions.fired("right-rows", "it ended the last paragraph of a file")
        yield [rest]


def _table(paragraphs: list[str], builder: Builder) -> object:
    features = builder.config.features
    texts = pyarrow.array(paragraphs, pyarrow.string())
    table = pyarrow.table([texts], list(features or ["text"]))
    if hasattr(builder, "_cast_table"):
        return builder._cast_table(table)
    return table.cast(pyarrow.schema(features.type)) if features else table
