"""Reads the rows of a JSON load with Python's own parser, which needs no type for a field."""

from __future__ import annotations

import codecs
import collections
import itertools
import json
import re
import sys
from typing import IO, Any, Iterable, Iterator, Mapping, NamedTuple

from hfpatch._log import log

_JSON = "datasets.packaged_modules.json.json"
_OF_PARSING = re.compile(
    r"^[\w.]*(ArrowInvalid|(Value|Type|Cast|Attribute|NotImplemented|Overflow)Error):", re.M
)
_BLANKS = re.compile(r"\s*")


class Unloadable(ValueError):
    """Its text names the file, and the row and the field where they are known."""


class Row(NamedTuple):
    file: str
    number: int  # from 1, in its file
    size: int  # about as many bytes as it has there
    fields: dict[str, object]

    def problem(self, text: str) -> Unloadable:
        return Unloadable(f"Row {self.number} of {self.file} {text}.")


def is_loader(builder: object) -> bool:
    return type(builder).__module__ == _JSON


def is_of_parsing(error: BaseException | None) -> bool:
    """Whether stock has failed at the types or the syntax of JSON, and not at getting or writing a file."""
    while error is not None and type(error).__name__.startswith("DatasetGeneration"):
        error = error.__cause__ or error.__context__
    if type(error).__name__ == "RemoteTraceback":  # A worker's error has only this text for a cause.
        return _OF_PARSING.search(str(error)) is not None
    # `AttributeError` is for an array of strings.
    return isinstance(error, (ValueError, TypeError, AttributeError, NotImplementedError, OverflowError))


def explain(error: BaseException, problem: Unloadable) -> None:
    """Add the place of the problem to stock's own error."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0].rstrip('. ')}. {problem}",)
    else:
        log.warning("%s", problem)


def files_of(arguments: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Each file among the arguments of `_generate_tables`, with the number of its source."""
    for number, files in enumerate(arguments["files" if "files" in arguments else "files_iterables"]):
        yield from ((number, file) for file in files)


def rows_of(config: Any, file: str) -> Iterator[Row]:
    name, number = str(file).partition("?")[0], 0
    encoding = "utf-8-sig" if codecs.lookup(config.encoding).name == "utf-8" else config.encoding
    open_file = vars(sys.modules[_JSON]).get("open", open)  # Stock's own reads archives and addresses.
    try:
        with open_file(file, encoding=encoding, errors=config.encoding_errors) as text:
            for number, (value, size) in enumerate(_values(text, config.field), 1):
                if not isinstance(value, dict):
                    raise Unloadable(f"Row {number} of {name} is not an object.")
                yield Row(name, number, size, value)
    except Unloadable:
        raise
    except (ValueError, RecursionError) as error:
        raise Unloadable(
            f"{name} cannot be read{f' after row {number}' if number else ''}: {error}."
        ) from None


def _once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(name, _)] = collections.Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has the field {name!r} twice")
    return members


_decoder = json.JSONDecoder(object_pairs_hook=_once_each)


def _values(text: IO[str], field: str | None) -> Iterator[tuple[object, int]]:
    lines = (line for line in text if not line.isspace())
    first = next(lines, "")
    if field is None and not first.lstrip().startswith("[") and _is_whole(first):
        yield from ((_decoder.decode(line), len(line)) for line in itertools.chain([first], lines))
        return
    whole = first + text.read()
    if field is None and not first.lstrip().startswith("["):
        yield from _objects(whole)
        return
    rows = _decoder.decode(whole)
    if field is not None:
        rows = rows.get(field) if isinstance(rows, dict) else None
    if not isinstance(rows, list):
        raise ValueError(f"its field {field!r} is not a list of rows")
    is_of_texts = all(isinstance(row, str) for row in rows)
    yield from (({"text": row} if is_of_texts else row, len(whole) // len(rows)) for row in rows)


def _is_whole(line: str) -> bool:
    try:
        _decoder.decode(line)
    except json.JSONDecodeError:
        return False
    return True


def _objects(text: str) -> Iterator[tuple[object, int]]:
    """Those of a file in which one object takes several lines."""
    end = 0
    while (blanks := _BLANKS.match(text, end)) and blanks.end() < len(text):
        value, end = _decoder.raw_decode(text, blanks.end())
        yield value, end - blanks.end()


def batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    """Each has about `size` bytes."""
    batch: list[Row] = []
    filled = 0
    for row in rows:
        batch.append(row)
        filled += row.size
        if filled >= size:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch


def key(source: int, number: int) -> object:
    """What stock pairs a table with."""
    make = vars(sys.modules[_JSON]).get("Key")
    return (source, number) if make is None else make(source, number)
