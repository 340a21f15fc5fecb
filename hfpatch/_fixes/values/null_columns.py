"""null-columns: a column that starts as all `None` or `[]` takes the type that comes later.

Stock fixes the types at the first batch, and fails at the first value that such a column then holds.
Only after that failure, what has been written is copied batch by batch into the wider types, and the
write is tried again. Shards and files that ended narrower are widened too. Features that the user gave,
and values that conflict, are treated as on stock.
See https://github.com/huggingface/datasets/issues/5525, /6020 and /7222
"""

from __future__ import annotations

import copy
import functools
import glob
import os
import weakref
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Callable, Iterator

import pyarrow
from datasets import arrow_dataset, arrow_writer
from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call, setting
from hfpatch._stock import Writer

_MISFITS = (TypeError, ValueError, NotImplementedError)  # Arrow's errors derive from these.

_inferring: ContextVar[bool] = ContextVar("inferring", default=False)  # in a build that was given no features
# A buffer cannot be emptied. By writer: the one that stock will read back, and the one that replaced it.
_buffers: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()
_widened: weakref.WeakSet[Any] = weakref.WeakSet()  # loaders that had settled on narrower features


def _inner(feature: object) -> object:
    return feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)


def _has_null(feature: object) -> bool:
    if isinstance(feature, dict):
        return any(map(_has_null, feature.values()))
    return _has_null(_inner(feature)) if _inner(feature) is not None else feature == stock.Value("null")


def _widen(feature: Any, other: object) -> object:
    """`feature`, with what `other` has in the place of each null."""
    if other is None or not _has_null(feature):
        return feature
    if isinstance(feature, dict):
        known = other if isinstance(other, dict) else {}
        return type(feature)({name: _widen(each, known.get(name)) for name, each in feature.items()})
    if _inner(feature) is None or (_inner(feature) == stock.Value("null") and _inner(other) is not None):
        return other
    if isinstance(feature, list):
        return [_widen(feature[0], _inner(other))]
    wider = copy.copy(feature)
    wider.feature = _widen(feature.feature, _inner(other))
    return wider


def _retype(array: pyarrow.Array, kind: pyarrow.DataType) -> object:
    """Only nulls change their type. Older releases' own casts would turn a missing list into an empty one."""
    if array.type == kind:
        return array
    if pyarrow.types.is_null(array.type):
        return pyarrow.nulls(len(array), kind)
    if pyarrow.types.is_struct(kind):
        fields = [_retype(array.field(each.name), each.type) for each in kind]
        return pyarrow.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if not pyarrow.types.is_list(kind) or not pyarrow.types.is_list(array.type):
        return array.cast(kind)
    missing = pyarrow.concat_arrays([array.is_null(), pyarrow.array([False])]).to_numpy(zero_copy_only=False)
    offsets = pyarrow.array(array.offsets.to_numpy(), mask=missing)
    return pyarrow.ListArray.from_arrays(offsets, _retype(array.values, kind.value_type))


def _retyped(batch: pyarrow.RecordBatch, schema: pyarrow.Schema) -> object:
    columns = [_retype(batch.column(each.name), each.type) for each in schema]
    return pyarrow.RecordBatch.from_arrays(columns, schema=schema)


def _copy(source: object, writer: Writer, features: stock.Features) -> None:
    """Start `writer` again with `features`, and give it the batches of the stream `source`."""
    updates = writer.update_features
    writer.update_features = False
    writer._features = features
    writer._schema = None
    writer._build_writer(features.arrow_schema)
    writer.update_features = updates
    for batch in pyarrow.ipc.open_stream(source):
        writer.pa_writer.write_batch(_retyped(batch, writer._schema))


def _rewrite(writer: Writer, features: object) -> None:
    writer.pa_writer.close()
    if isinstance(writer.stream, pyarrow.BufferOutputStream):
        written = writer.stream.getvalue()
        writer.stream = pyarrow.BufferOutputStream()
        _buffers[writer] = (_buffers.get(writer, [written])[0], writer.stream)
        return _copy(written, writer, features)
    writer.stream.close()
    with pyarrow.OSFile(writer._path) as written:
        os.unlink(writer._path)
        writer.stream = pyarrow.OSFile(writer._path, "wb")
        _copy(written, writer, features)


def _write(call: Call, infer: Callable[[Any, Any], Any]) -> object:
    writer = call.args[0]
    data = call.get("batch_examples", call.get("pa_table"))
    try:
        return call()
    except _MISFITS:
        is_local = isinstance(writer.stream, pyarrow.BufferOutputStream) or os.path.isfile(writer._path or "")
        is_arrow = isinstance(writer.pa_writer, pyarrow.RecordBatchStreamWriter)
        wider = writer._features
        if is_local and is_arrow and (writer.update_features or _inferring.get()):
            with suppress(*_MISFITS):
                wider = _widen(wider, infer(data, wider))
        if wider == writer._features:
            raise
    _decisions.fired("null-columns", "it gave a column of nulls its later type")
    _rewrite(writer, wider)
    return call()


def write_rows(call: Call) -> object:
    """The writer holds tables of one row each, and joins them only if their types are the same."""
    writer = call.args[0]
    try:
        return call()
    except pyarrow.ArrowInvalid:
        found = [_of_table(row) for row in writer.current_rows]
        wider = functools.reduce(_widen, found)
        if not (writer.update_features or _inferring.get()) or any(
            _widen(each, wider) != wider for each in found
        ):
            raise
    batches = [
        _retyped(batch, wider.arrow_schema) for row in writer.current_rows for batch in row.to_batches()
    ]
    _decisions.fired("null-columns", "it gave a column of nulls its later type")
    writer.current_rows = [pyarrow.Table.from_batches([batch]) for batch in batches]
    return call()


def _of_table(data: pyarrow.Table, features: object = None) -> stock.Features:
    return stock.Features.from_arrow_schema(data.schema)


def _of_batch(batch: Any, features: stock.Features) -> object:
    found = {}
    for name in (name for name in batch if _has_null(features.get(name))):
        if isinstance(batch[name], (pyarrow.Array, pyarrow.ChunkedArray)):
            found.update(_of_table(pyarrow.table({name: batch[name]})))
        else:
            pyarrow.array(typed := arrow_writer.OptimizedTypedSequence(batch[name], col=name))
            found[name] = typed.get_inferred_type()
    return found


write_batch = functools.partial(_write, infer=_of_batch)
write_table = functools.partial(_write, infer=_of_table)


def from_buffer(call: Call) -> object:
    for first, stream in list(_buffers.values()):
        if first.address == getattr(call.get("buffer"), "address", None):
            call.set("buffer", stream.getvalue())
    return call()


def concatenate(call: Call) -> object:
    try:
        return call()
    except ValueError:
        parts = call.get("dsets")
        if not all(isinstance(part, arrow_dataset.Dataset) for part in parts) or call.get("axis"):
            raise
        wider = [functools.reduce(_widen, (other.features for other in parts), p.features) for p in parts]
        is_unchanged = all(part.features == each for part, each in zip(parts, wider))
        if is_unchanged or wider.count(wider[0]) < len(wider):
            raise
    _decisions.fired("null-columns", "it gave a column of nulls its later type")
    parts = [copy.copy(part) for part in parts]
    for part in parts:
        if gates.loaded("datasets") < (2, 8):
            for index, field in enumerate(wider[0].arrow_schema):
                column = part._data[field.name]
                if column.type != field.type:
                    chunks = [_retype(chunk, field.type) for chunk in column.chunks]
                    retyped = pyarrow.chunked_array(chunks, field.type)
                    part._data = part._data.set_column(index, field, retyped)
        part._data = part._data.cast(wider[0].arrow_schema)
        part._info = part._info.copy()
        part._info.features = wider[0]
    call.set("dsets", parts)
    return call()


@contextmanager
def build(call: Call) -> Iterator[None]:
    builder = call.args[0]
    infers = builder.info.features is None
    with setting(_inferring, infers):
        yield
    if not infers or builder.info.features is None:
        return
    folder = getattr(builder, "_output_dir", builder._cache_dir)
    found = {}
    paths = sorted(glob.glob(os.path.join(glob.escape(folder), "*.arrow")))
    if len(paths) > 1:
        for path in paths:
            with suppress(*_MISFITS), pyarrow.OSFile(path) as file:
                found[path] = _of_table(pyarrow.ipc.open_stream(file))
    wider = functools.reduce(_widen, found.values(), builder.info.features)
    was_widened = any(builder is each for each in _widened)  # The job's own builder may have no hash.
    if wider == builder.info.features and not was_widened:  # Stock reads such files as they are.
        return
    _decisions.fired("null-columns", "it gave a column of nulls its later type")
    builder.info.features = wider
    for path in (path for path, features in found.items() if _widen(features, wider) != features):
        with pyarrow.OSFile(path) as written:
            os.unlink(path)
            with arrow_writer.ArrowWriter(path=path) as writer:
                _copy(written, writer, wider)


def cast_json(call: Call) -> object:
    """A newer JSON loader settles its features on the first file, and casts the others itself."""
    loader = call.args[0]
    try:
        return call()
    except _MISFITS:
        wider = _widen(loader.info.features, _of_table(call.args[1]))
        if not _inferring.get() or wider == loader.info.features:
            raise
    _decisions.fired("null-columns", "it gave a column of nulls its later type")
    loader.info.features = wider
    _widened.add(loader)
    return call()
