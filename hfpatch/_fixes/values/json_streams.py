"""The part of newer-data that keeps the `Json` values of a stream.

A stream may hold a value decoded or as its text, and stock passes rows through Arrow without their features.
Only the text survives that. So whatever reads a stream that has such a feature is given rows with the text,
as a source gives them, and decodes them as it would a source's.
"""

from __future__ import annotations

from typing import Any, Iterator

from datasets import iterable_dataset

from hfpatch._engine.call import Call
from hfpatch._fixes import nodes
from hfpatch._fixes.values import json_values
from hfpatch._stock import Formatting, Node


class JsonIterable(iterable_dataset._BaseExamplesIterable):  # type: ignore[misc]
    """Its child's rows with each `Json` value as text. It adds nothing to the stream's state."""

    def __init__(self, ex_iterable: Node, columns: dict[str, object], makes_tables: bool) -> None:
        self.ex_iterable = ex_iterable
        self.columns = columns
        self.makes_tables = makes_tables  # Otherwise stock would make them, of rows that it has decoded.
        self._state_dict = None

    def __iter__(self) -> Iterator[tuple[object, object]]:
        for key, row in self.ex_iterable:
            yield key, json_values.encoded(self.columns, row)

    @property
    def iter_arrow(self) -> object:
        return self._iter_arrow if self.makes_tables or _has_tables(self.ex_iterable) else None

    def _iter_arrow(self) -> object:
        if _has_tables(self.ex_iterable):  # A table holds the text already.
            return self.ex_iterable.iter_arrow()
        return iterable_dataset._convert_to_arrow(self, batch_size=1)

    def _over(self, child: Node) -> JsonIterable:
        return JsonIterable(child, self.columns, self.makes_tables)

    def _init_state_dict(self) -> object:
        self._state_dict = self.ex_iterable._init_state_dict()  # type: ignore[assignment]
        return self._state_dict

    def shuffle_data_sources(self, generator: Any) -> JsonIterable:
        return self._over(self.ex_iterable.shuffle_data_sources(generator))

    def shard_data_sources(self, *args: object, **kwargs: object) -> JsonIterable:
        return self._over(self.ex_iterable.shard_data_sources(*args, **kwargs))

    def reshard_data_sources(self) -> JsonIterable:
        return self._over(self.ex_iterable.reshard_data_sources())

    @property
    def num_shards(self) -> int:
        return nodes.shards(self.ex_iterable)

    n_shards = num_shards


def read(call: Call) -> object:
    """For a `map`, a `filter`, or the start of a pass."""
    stream = call.args[0]
    columns = json_values.json_columns(stream.features or {})
    if not columns or _stays_decoded(stream):
        return call()
    makes_tables = _is_of_tables(vars(stream).get("_formatting"))
    return nodes.call_over(call, JsonIterable(stream._ex_iterable, columns, makes_tables))


def filter_rows(call: Call) -> object:
    """Before 3.1 stock drops the features here, and would infer others from the first rows."""
    features = call.args[0].features
    filtered: Any = read(call)
    if filtered.features is None and json_values.json_columns(features or {}):
        filtered.info.features = features.copy()
    return filtered


def _has_tables(source: Node) -> bool:
    return bool(getattr(source, "iter_arrow", None))


def _is_of_tables(formatting: Formatting | None) -> bool:
    return formatting is not None and formatting.format_type in ("arrow", "pandas", "polars")


def _stays_decoded(stream: Any) -> bool:
    """From 3.3, stock takes the rows of a `map` that was given `features` as they are, and not through Arrow.

    It judges joined streams by the first one alone, and takes a `map` of tables for decoded too.
    """
    source = stream._ex_iterable
    if getattr(source, "features", None) != stream.features or _is_of_tables(stream._formatting):
        return False
    return not any(
        _is_of_tables(getattr(node, "formatting", None))
        or not all(each.is_typed for each in getattr(node, "ex_iterables", ()))
        for node in nodes.walk(source)
    )


def each_row(call: Call) -> object:
    """3.3 decodes nothing when it turns tables into Python rows."""
    node = call.args[0]
    columns = json_values.json_columns(node.features or {})
    if not (columns and node.ex_iterable.iter_arrow) or (node.formatting and not node.formatting.is_table):
        return call()
    return ((key, json_values.as_feature_decodes(columns, row)) for key, row in call())
