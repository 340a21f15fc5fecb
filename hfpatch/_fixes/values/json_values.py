"""The part of newer-data that takes `Json` values in and out of a release from before 4.7."""

from __future__ import annotations

import copy
import functools
import io
import json
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Callable, Iterator

import numpy
import pyarrow
from datasets.features import features as stock
from datasets.io import json as json_io

from hfpatch._engine.call import Call, setting

_loading: ContextVar[dict[str, object] | None] = ContextVar("loading", default=None)  # its `Json` columns


class OurJson:
    """Marks hfpatch's `Json`. A job may have a feature of its own with that name."""


def _is_json(feature: object) -> bool:
    return isinstance(feature, OurJson)


def _item_feature(feature: object) -> object:
    return feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)


def _has_json(feature: object) -> bool:
    if isinstance(feature, dict):
        return any(map(_has_json, feature.values()))
    inner = _item_feature(feature)
    return _is_json(feature) if inner is None else _has_json(inner)


def _convert(change: Callable[[Any, Any], object], feature: object, value: Any) -> object:
    """`value` with each of its `Json` parts changed. pandas holds a list as an array."""
    if _is_json(feature):
        return change(feature, value)
    if not _has_json(feature):
        return value
    if isinstance(feature, dict) and isinstance(value, dict):
        return {key: _convert(change, feature.get(key), each) for key, each in value.items()}
    if _item_feature(feature) is not None and isinstance(value, (list, tuple, numpy.ndarray)):
        return [_convert(change, _item_feature(feature), each) for each in value]
    return value


encoded = functools.partial(_convert, lambda feature, value: feature.encode_example(value))
as_feature_decodes = functools.partial(_convert, lambda feature, text: text and feature.decode_example(text))
_dumped = functools.partial(_convert, lambda _, value: None if value is None else json.dumps(value))
_decoded = functools.partial(
    _convert, lambda _, text: json.loads(text) if isinstance(text, (str, bytes)) else None
)


def json_columns(features: stock.Features) -> dict[str, object]:
    return {name: feature for name, feature in features.items() if _has_json(feature)}


def decode_nested(call: Call) -> object:
    """Stock decodes a list only if that changes its first item, which may hold nothing but `None`."""
    feature = call.get("schema")
    value = call.get("obj")
    if not _has_json(feature):
        return call()
    if isinstance(value, list):
        options = {name: each for name, each in call.arguments().items() if name not in ("schema", "obj")}
        return [stock.decode_nested_example(_item_feature(feature), item, **options) for item in value]
    return None if value is None else call()


def encoding_json(original: Callable[..., object]) -> Callable[..., object]:
    """Encode `Json` values before Arrow gives them one common shape, or fails to.

    This runs for each column of each batch.
    """

    @functools.wraps(original)
    def to_arrow(self: Any, *args: object, **kwargs: object) -> object:
        if not (_has_json(feature := self.type or self.try_type) and isinstance(self.data, list)):
            return original(self, *args, **kwargs)
        values, self.data = self.data, encoded([feature], self.data)
        array: Any = original(self, *args, **kwargs)
        if self.type is not None or array.type == stock.get_nested_type(feature):
            return array
        # The column no longer has its former type, so nothing would decode the texts.
        self.data, self.try_type, self.trying_type = values, None, False
        return original(self, *args, **kwargs)

    return to_arrow


def batch(call: Call) -> object:
    """Stock's `batch` is a `map` that infers its types anew."""
    dataset = call.args[0]
    if not json_columns(dataset.features) or dataset._format_type == "arrow":
        return call()
    lists = stock.Features({name: [feature] for name, feature in dataset.features.items()})
    twin = copy.copy(dataset)
    twin.map = functools.partial(dataset.with_format(None).map, features=lists)
    call.args = (twin, *call.args[1:])
    return call()


def _decode_export(columns: dict[str, object], exported: Any) -> object:
    """Takes rows, a dict of columns, a data frame, or batches of those."""
    if isinstance(exported, list):
        return [_decoded(columns, row) for row in exported]
    if isinstance(exported, dict):
        return _decoded({name: [feature] for name, feature in columns.items()}, exported)
    if not hasattr(exported, "columns"):
        return (_decode_export(columns, batch) for batch in exported)
    for name, feature in columns.items():
        values = [_decoded(feature, value) for value in exported[name]]
        exported[name] = type(exported[name])(values, index=exported.index, dtype=object)
    return exported


def export(call: Call) -> object:
    columns = json_columns(call.args[0].features)
    return _decode_export(columns, call()) if columns else call()


def _described(schema: pyarrow.Schema) -> dict[str, object]:
    """The `Json` columns that the metadata of an Arrow schema tells of."""
    text = (schema.metadata or {}).get(b"huggingface", b"")
    if b'"Json"' not in text:
        return {}
    return json_columns(stock.Features.from_dict(json.loads(text).get("info", {}).get("features") or {}))


def export_batch(call: Call) -> object:
    """Stock's writer of JSON would encode the stored text once more."""
    writer, arguments = call.args
    columns = json_columns(writer.dataset.features)
    if not columns or type(writer) is not json_io.JsonDatasetWriter:
        return call()
    offset, orient, lines, *index, options = arguments  # 2.11 to 2.14 also pass `index`.
    if index and orient in ("split", "table"):
        options = {**options, "index": index[0]}
    key = slice(offset, offset + writer.batch_size)
    # exact-values has its steps on this module's name for the function.
    rows = json_io.query_table(writer.dataset.data, key, writer.dataset._indices)
    frame: Any = _decode_export(columns, rows.to_pandas())
    text = frame.to_json(orient=orient, lines=lines, **options)
    return (text if text.endswith("\n") else f"{text}\n").encode(writer.encoding)


def load_tables(call: Call) -> object:
    def steps(tables: Iterator[object]) -> Iterator[object]:
        while True:
            with setting(_loading, columns):
                table = next(tables, None)
            if table is None:
                return
            yield table

    columns = json_columns(call.args[0].info.features or {})
    return steps(call()) if columns else call()


def parse_lines(call: Call) -> object:
    """Arrow would give all the values of a column the same keys, so it gets them as text."""
    if (columns := _loading.get()) and isinstance(batch := call.args[0], io.BytesIO):
        with suppress(ValueError):  # Stock has other ways for a file that is not one object a line.
            rows = [
                _dumped(columns, json.loads(line)) for line in batch.getvalue().splitlines() if line.strip()
            ]
            call.args = (io.BytesIO("\n".join(map(json.dumps, rows)).encode()), *call.args[1:])
    return call()


def from_schema(call: Call) -> object:
    """An old pyarrow reads JSON from Parquet as bytes, and stock then drops the column's description."""
    features = call()
    schema = call.get("pa_schema")
    if not (described := _described(schema)):
        return features
    for name, feature in described.items():
        if name in features and _is_json_as_bytes(schema.field(name).type, stock.get_nested_type(feature)):
            features[name] = feature
    return type(features)(features)


def _is_json_as_bytes(found: pyarrow.DataType, described: pyarrow.DataType) -> bool:
    if found == described or (found == pyarrow.binary() and described == pyarrow.string()):
        return True
    return (
        found.id == described.id
        and 0 < found.num_fields == described.num_fields
        and all(map(_is_json_as_bytes, _children(found), _children(described)))
    )


def _children(kind: pyarrow.DataType) -> list[object]:
    return [each.type for each in kind] if pyarrow.types.is_struct(kind) else [kind.value_type]
