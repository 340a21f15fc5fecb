"""newer-data: reads the features and split records that a newer `datasets` wrote.

A `List` becomes this release's own list type. A fixed-length list of dicts, a `LargeList` and `Json`
have none, and become the classes below, which are saved as the newer release wrote them. Any other
feature raises an error that names its column.

With pyarrow before 19, a string column that is cast to `Json` must hold JSON already. In the numpy format, a
`map` takes any string that looks like JSON for JSON. A card's `list` with a `length` is read as a list of any
length, as on stock.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Callable

import pyarrow
from datasets import splits, table
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call, setting
from hfpatch._fixes.values import json_values

_SINCE = {
    "Video": "3.1",
    "Pdf": "3.5",
    "Nifti": "4.4",
    "Mesh": "5.0",
    "BioSequence": "5.1",
    "BioStructure": "5.1",
}
_HAS_LIST = dataclasses.is_dataclass(vars(stock).get("List"))  # Otherwise it is `typing`'s.
# Pickles and fingerprints name the classes of this file by this module. `hfpatch/_patches.py` leads it here.
_PICKLED_AS = "hfpatch._patches.datasets.drift.newer_data"
_BUILT = "Built"  # the type of a description that holds its feature already

_fixed_lists: list[object] = []  # the Arrow types of the `List`s that this process has met
_in_parquet_loader: ContextVar[bool] = ContextVar("in_parquet_loader", default=False)


class _Newer:
    def flatten(self) -> _Newer:
        return self


# Before 3.2 stock encodes only the classes that it knows. So ours derive from this harmless one.
_Known: Any = stock.TranslationVariableLanguages


def _feature(cls: type) -> object:
    """A dataclass with its own fields alone, which stock takes for a feature."""
    fields: Any = dataclass(type(cls.__name__, (), {k: v for k, v in vars(cls).items() if k != "__dict__"}))
    return type(cls.__name__, (fields, *cls.__bases__, _Known), {"__module__": _PICKLED_AS})


class _Lists(_Newer):
    feature: Any

    def __call__(self) -> object:
        inner = stock.get_nested_type(self.feature)
        if not hasattr(self, "length"):
            return pyarrow.large_list(inner)
        if (kind := pyarrow.list_(inner, self.length)) not in _fixed_lists:
            _fixed_lists.append(kind)
        return kind

    @property
    def decode(self) -> bool:
        return bool(stock.require_decoding(self.feature))

    def encode_example(self, items: Any) -> object:
        return items if items is None else [stock.encode_nested_example(self.feature, v, 1) for v in items]

    def decode_example(self, items: Any, token_per_repo_id: object = None) -> object:
        return [stock.decode_nested_example(self.feature, item) for item in items]

    def cast_storage(self, array: pyarrow.Array) -> pyarrow.Array:
        if array.type == self():
            return array
        return self._rebuild(array, lambda values: table.cast_array_to_feature(values, self.feature))

    def embed_storage(self, array: object, **options: object) -> object:
        if not stock.require_storage_embed(self.feature):
            return array
        return self._rebuild(array, lambda values: table.embed_array_storage(values, self.feature))

    def _rebuild(
        self, array: pyarrow.Array, convert: Callable[[pyarrow.Array], pyarrow.Array]
    ) -> pyarrow.Array:
        if array.null_count == len(array):
            return pyarrow.nulls(len(array), self())
        values = convert(array.flatten())
        offsets = []
        end = 0
        for length in pyarrow.compute.list_value_length(array).to_pylist():
            offsets.append(None if length is None else end)
            end += length or 0
        if hasattr(self, "length") and offsets == list(range(0, end, self.length or 1)):
            return pyarrow.FixedSizeListArray.from_arrays(values, self.length)
        lists = pyarrow.LargeListArray.from_arrays([*offsets, end], values)
        return lists if lists.type == self() else lists.cast(self())


@_feature
class List(_Lists):
    feature: Any
    length: int
    _type: str = field(default="List", init=False, repr=False)


@_feature
class LargeList(_Lists):
    feature: Any
    _type: str = field(default="LargeList", init=False, repr=False)


class _Text(str):
    """A decoded string, which is never taken for JSON, whatever it looks like."""

    __module__ = _PICKLED_AS


def _is_json_text(value: object) -> bool:
    try:
        return type(value) is str and bool(json.loads(value) or True)
    except ValueError:
        return False


@_feature
class Json(_Newer, json_values.OurJson):
    decode: bool = True
    _type: str = field(default="Json", init=False, repr=False)

    def __call__(self) -> pyarrow.DataType:
        return pyarrow.json_() if hasattr(pyarrow, "json_") else pyarrow.string()

    def encode_example(self, value: object) -> object:
        if isinstance(value, bytes):  # as an old pyarrow reads it from Parquet
            return value.decode()
        if not self.decode and isinstance(value, str):  # The numpy format has a class of its own for them.
            value = value if isinstance(value, _Text) else str(value)
        if value is None or _is_json_text(value):
            return value
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=lambda v: v.tolist())

    def decode_example(self, text: Any, token_per_repo_id: object = None) -> object:
        if isinstance(text, _Text) or not isinstance(
            text, (str, bytes)
        ):  # 3.3 decodes a stream's rows twice.
            return text
        value = json.loads(text) if self.decode else text
        return _Text(value) if self.decode and isinstance(value, str) else value

    def cast_storage(self, array: pyarrow.Array) -> object:
        values = array.to_pylist()
        # As from 4.7, the first five show whether a column of strings holds JSON or plain text.
        if any(type(value) is str and not _is_json_text(value) for value in values[:5]):
            values = [value if value is None else _Text(value) for value in values]
        texts = pyarrow.array(map(self.encode_example, values), pyarrow.string())
        return self().wrap_array(texts) if hasattr(pyarrow, "json_") else texts

    def embed_storage(self, array: object, **options: object) -> object:
        return self.cast_storage(array)


def _list(inner: object, length: int) -> object:
    """`Sequence` would turn a list of dicts into a dict of lists."""
    if not isinstance(inner, dict):
        return stock.Sequence(inner, length=length)
    return [inner] if length < 0 else List(inner, length)  # type: ignore[call-arg]


def _is_own(description: dict[str, Any]) -> bool:
    kind = description["_type"]
    if kind == "LargeList" and hasattr(stock, kind):  # 2.21 alone calls the inner feature `dtype`.
        return dataclasses.fields(stock.LargeList)[0].name in description
    if kind == "Sequence":  # Before 2.5 its length must be given.
        return "length" in description or hasattr(sys.modules["datasets.utils.py_utils"], "asdict")
    return kind in getattr(stock, "_FEATURE_TYPES", ()) or dataclasses.is_dataclass(vars(stock).get(kind))


def _is_newer(description: object) -> bool:
    if isinstance(description, list):
        return any(map(_is_newer, description))
    if not isinstance(description, dict):
        return False
    if isinstance(description.get("_type"), str):
        return not _is_own(description) or _is_newer(description.get("feature", description.get("dtype")))
    return any(map(_is_newer, description.values()))


def _build(description: Any, column: str) -> object:
    if not _is_newer(description):
        return stock.generate_from_dict(copy.deepcopy(description))
    if isinstance(description, list):
        return [_build(each, column) for each in description]
    _decisions.fired("newer-data", "it read a feature of a newer release")
    kind = description.get("_type")
    length = description.get("length", -1)
    if not isinstance(kind, str):
        return {name: _build(each, f"{column}.{name}".lstrip(".")) for name, each in description.items()}
    if kind == _BUILT:
        return description["built"]
    if kind == "Json":
        return Json(description.get("decode", True))  # type: ignore[call-arg]
    if kind in ("List", "LargeList", "Sequence"):
        inner = _build(description.get("feature", description.get("dtype")), column)
        if kind == "LargeList":
            return (stock.LargeList if _is_own(description) else LargeList)(inner)  # type: ignore[call-arg]
        return (
            _list(inner, length)
            if kind == "List" and not _is_own(description)
            else getattr(stock, kind)(inner, length=length)
        )
    since = f"datasets {_SINCE[kind]}" if kind in _SINCE else "a newer datasets, or its own code"
    raise ValueError(
        f"Feature type '{kind}' not found: column '{column}' needs {since}, and this is "
        f"{sys.modules['datasets'].__version__}. Have its writer remove or cast that column."
    )


def from_dict(call: Call) -> object:
    cls = call.args[0]
    description = call.get("dic")
    return cls(_build(description, "")) if _is_newer(description) else call()


def from_yaml(call: Call) -> object:
    """In a dataset card, stock would fail on `json` and on a `large_list`."""

    def translate(node: Any, name: object) -> object:
        if isinstance(node, list):
            return [translate(each, name) for each in node]
        if not isinstance(node, dict):
            return node
        node = {key: translate(value, node.get("name", name)) for key, value in node.items()}
        for key in ("dtype", "list", "large_list"):
            if node.get(key) == "json" and not hasattr(stock, "Json"):
                node[key] = {"json": {}}
        if _HAS_LIST or "large_list" not in node:
            return node
        inner = node.pop("large_list")
        name = node.get("name", name)
        inner = (
            inner if isinstance(inner, dict) else {"struct" if isinstance(inner, list) else "dtype": inner}
        )
        built = {"_type": _BUILT, "built": call.function(call.args[0], [{"name": name, **inner}])[name]}
        return {**node, "dtype": {"built": {"built": _build({"_type": "LargeList", "feature": built}, name)}}}

    call.set("yaml_data", translate(call.get("yaml_data"), ""))
    return call()


def decode_nested(call: Call) -> object:
    feature = call.get("schema")
    value = call.get("obj")
    if isinstance(feature, (_Lists, Json)) and value is not None:
        return feature.decode_example(value)
    return json_values.decode_nested(call)


def _from_arrow(call: Call) -> object:
    """For a file that has no description of its features."""
    kind = call.get("pa_type")
    if getattr(kind, "extension_name", None) == "arrow.json":
        return Json()
    if pyarrow.types.is_large_list(kind) and not hasattr(stock, "LargeList"):
        return LargeList(stock.generate_from_arrow_type(kind.value_type))  # type: ignore[call-arg]
    if _HAS_LIST or not pyarrow.types.is_fixed_size_list(kind):
        return call()
    # Stock describes a fixed list of dicts as a dict of lists, and fails where it then casts to that.
    if gates.loaded("datasets") >= (2, 20) or _in_parquet_loader.get() or kind in _fixed_lists:
        return _list(stock.generate_from_arrow_type(kind.value_type), kind.list_size)
    return call()


def from_arrow_if_rare(original: Callable[[pyarrow.DataType], object]) -> object:
    """Stock calls this for each part of each column of each batch that it writes."""
    common = (pyarrow.DataType, pyarrow.ListType, pyarrow.StructType)

    @functools.wraps(original)
    def from_arrow(pa_type: pyarrow.DataType) -> object:
        if type(pa_type) in common:
            return original(pa_type)
        return _from_arrow(Call(original, (pa_type,), {}, ("pa_type",)))

    return from_arrow


def infer_from_parquet(call: Call) -> object:
    with setting(_in_parquet_loader, True):
        return call()


def _cast_array(call: Call) -> object:
    """Stock reads a card's `list` of a fixed length as any list, and cannot cast a fixed one to that."""
    # Its decorator hides the names of its parameters.
    given = {**dict(zip(("array", "feature"), call.args)), **call.kwargs}
    array = given["array"]
    feature = given["feature"]
    if not (isinstance(feature, list) and pyarrow.types.is_fixed_size_list(array.type)):
        return call()
    lists = LargeList(feature[0])  # type: ignore[call-arg]
    kind = stock.get_nested_type(feature)
    if isinstance(array, pyarrow.ChunkedArray):
        return pyarrow.chunked_array([lists.cast_storage(chunk).cast(kind) for chunk in array.chunks], kind)
    return lists.cast_storage(array).cast(kind)


def cast_array_if_list(original: Callable[..., object]) -> object:
    """Stock's cast calls itself for each part of a column."""

    @functools.wraps(original)
    def cast(array: object, *args: object, **kwargs: object) -> object:
        if args and not isinstance(args[0], list):
            return original(array, *args, **kwargs)
        return _cast_array(Call(original, (array, *args), kwargs))

    return cast


def split_records(call: Call) -> object:
    known = {each.name for each in dataclasses.fields(splits.SplitInfo)}
    records = call.get("split_infos")
    records = list(records.values()) if isinstance(records, dict) else records
    kept = [
        {k: v for k, v in each.items() if k in known} if isinstance(each, dict) else each for each in records
    ]
    call.set("split_infos", kept)
    return call()
