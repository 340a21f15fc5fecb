"""What hfpatch uses of `datasets`' own modules and objects.

The protocols list the attributes of every supported release. Code that uses one which only some releases
have checks for it first, or runs only on those releases.
"""

from __future__ import annotations

import functools
import inspect
from typing import (
    IO,
    TYPE_CHECKING,
    Any,
    Callable,
    ItemsView,
    Iterator,
    Mapping,
    Optional,
    Protocol,
    Sequence,
    Tuple,
)

if TYPE_CHECKING:
    import numpy
    import pyarrow

ARROW = "datasets.arrow_dataset"
BUILDER = "datasets.builder"


# From 2.10 a shard yields its number, whether it is done, and then the dataset or else a count of rows.
Step = Tuple[Optional[int], bool, Any]


class Features(Protocol):
    """Stock's `Features`: a dict with the feature of each column."""

    arrow_schema: pyarrow.Schema
    type: pyarrow.StructType

    def __init__(self, features: Mapping[str, object]) -> None: ...
    def __getitem__(self, name: str) -> object: ...
    def __contains__(self, name: str) -> bool: ...
    def __iter__(self) -> Iterator[str]: ...
    def get(self, name: str) -> object: ...
    def items(self) -> ItemsView[str, object]: ...


class Info(Protocol):
    """Stock's `DatasetInfo`."""

    features: Features | None
    splits: Mapping[str, object] | None

    @classmethod
    def from_directory(cls, folder: str) -> Info: ...
    def copy(self) -> Info: ...
    def _dump_info(self, file: IO[bytes]) -> None: ...


class Table(Protocol):
    """Stock's wrapper of an Arrow table, which is in memory, mapped from a file, or made of blocks."""

    table: pyarrow.Table
    schema: pyarrow.Schema
    num_rows: int
    nbytes: int
    _schema: pyarrow.Schema
    _batches: list[pyarrow.RecordBatch]
    _offsets: numpy.ndarray  # the first row of each batch, and then the count of all rows

    def __len__(self) -> int: ...
    def column(self, name: str | int) -> pyarrow.ChunkedArray: ...
    def fast_slice(self, offset: int, length: int) -> pyarrow.Table: ...
    def fast_gather(self, indices: numpy.ndarray) -> pyarrow.Table: ...


class ConcatenationTable(Table, Protocol):
    blocks: list[list[Table]]  # The tables of an inner list lie side by side.


class Dataset(Protocol):
    """Stock's `Dataset`."""

    _fingerprint: str
    _format_type: str | None
    _format_columns: list[str] | None
    _format_kwargs: dict[str, object]
    _output_all_columns: bool
    _indices: Table | None
    data: Table
    info: Info
    features: Features
    column_names: list[str]
    split: object
    cache_files: list[dict[str, str]]

    def __len__(self) -> int: ...


class DatasetModule(Protocol):
    """What stock finds for the name of a dataset: where its builder's class is, and the arguments for it."""

    hash: str
    module_path: str
    builder_kwargs: dict[str, object]


class BuilderConfig(Protocol):
    name: str
    features: Features | None
    data_files: Mapping[str, Sequence[str]]  # by split; a script's config may have None
    field: str | None  # of the JSON loader


class CsvConfig(Protocol):
    on_bad_lines: object
    engine: str | None
    encoding_errors: str


class TextConfig(Protocol):
    encoding: str
    chunksize: int


class Builder(Protocol):
    """Stock's `DatasetBuilder`."""

    BUILDER_CONFIGS: Sequence[BuilderConfig]
    name: str
    dataset_name: str
    config: BuilderConfig
    config_id: str
    info: Info
    base_path: str | None
    repo_id: str | None
    token: str | bool | None
    _cache_dir: str  # the folder of its build
    _cache_dir_root: str
    _legacy_relative_data_dir: str | None


class TableBuilder(Builder, Protocol):
    """Stock's `ArrowBasedBuilder`, such as the JSON loader."""

    def _split_generators(self, dl_manager: object) -> list[SplitGenerator]: ...
    def _generate_tables(self, **kwargs: object) -> Iterator[tuple[object, pyarrow.Table]]: ...


class SplitGenerator(Protocol):
    name: object
    gen_kwargs: dict[str, object]


class Writer(Protocol):
    """Stock's `ArrowWriter`."""

    stream: pyarrow.NativeFile
    pa_writer: pyarrow.RecordBatchStreamWriter
    update_features: bool
    _path: str
    _features: Features | None
    _schema: pyarrow.Schema | None

    def _build_writer(self, inferred_schema: pyarrow.Schema) -> None: ...


class Formatting(Protocol):
    """The format of a stream."""

    format_type: str | None
    is_table: bool


class Node(Protocol):
    """One of stock's `_BaseExamplesIterable`, of which a stream is a tree."""

    ex_iterable: Node  # the child, if it has one
    ex_iterables: list[Node]  # the children, if it has several
    num_shards: int
    n_shards: int  # the older name of `num_shards`
    is_typed: bool
    iter_arrow: Any  # a method that yields keys and tables, or None if the node yields only rows
    _state_dict: Any  # a dict with its position, or None before a pass
    # A shuffle
    generator: numpy.random.Generator
    buffer_size: int
    # A skip, a take and a repeat
    n: int
    num_times: int | None
    # A node that cuts tables into batches
    batch_size: int
    drop_last_batch: bool
    # A node that formats rows
    formatting: Formatting | None
    token_per_repo_id: Mapping[str, object]
    _features: Features | None

    shard_data_sources: Callable[..., Node]  # Its parameters differ by release.

    def __init__(self, *args: object) -> None: ...
    def __iter__(self) -> Iterator[tuple[object, object]]: ...
    def _iter_arrow(self) -> Iterator[tuple[object, pyarrow.Table]]: ...
    def shuffle_data_sources(self, generator: numpy.random.Generator) -> Node: ...
    def reshard_data_sources(self) -> Node: ...
    def _init_state_dict(self) -> dict[str, Any]: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> object: ...


class Distributed(Protocol):
    """How a stream is split between ranks."""

    rank: int
    world_size: int


class Stream(Protocol):
    """Stock's `IterableDataset`."""

    _ex_iterable: Node  # the root of its tree
    _epoch: int  # or a tensor in shared memory
    _shuffling: object
    _distributed: Distributed | None
    _state_dict: dict[str, Any]
    _starting_state_dict: dict[str, Any] | None  # the state that the job has loaded

    def _prepare_ex_iterable_for_iteration(self) -> Node: ...


def uses_rank(kwargs: dict[str, Any]) -> bool:
    """Whether the user asked for `with_rank`, which usually means one device per shard."""
    function = kwargs.get("function")
    if isinstance(function, functools.partial) and getattr(function.func, "__module__", None) == ARROW:
        # `filter` always passes with_rank to `map`, and keeps the user's choice in this partial.
        return bool(dict(zip(inspect.signature(function.func).parameters, function.args)).get("with_rank"))
    return bool(kwargs.get("with_rank"))


def reuses_build(download_mode: object) -> bool:
    """Whether a load with this `download_mode` takes a build that is in the cache."""
    return getattr(download_mode, "value", download_mode) in (None, "reuse_dataset_if_exists")


def data_files(builder: Builder) -> list[str]:
    """The files of all the builder's splits."""
    return [str(file) for files in (builder.config.data_files or {}).values() for file in files]


def is_of_script(builder: object) -> bool:
    """Whether the builder's class is a dataset's own script, and not one of stock's loaders."""
    return not type(builder).__module__.startswith("datasets.")
