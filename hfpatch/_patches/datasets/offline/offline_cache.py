"""offline-cache: a call that worked online gives the same answer offline, on the same cache.

Stock needs the Hub to learn which folder of the cache a call means. Without it, it fails, or takes the folder
that was written last. Here each online call leaves a note of its answer. Stock always tries first, and a note
is read only once stock has turned to its cache, or is offline.
See https://github.com/huggingface/datasets/issues/7928
"""

from __future__ import annotations

import functools
import os
import sys
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Iterator, Mapping

from datasets import DatasetBuilder, config, packaged_modules

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.patch import Call, Change, Hook, Release, Shared
from hfpatch._faults import or_stock, raise_if_from_signal_handler
from hfpatch._log import log, warn_once
from hfpatch._patches.datasets import BUILDS
from hfpatch._patches.datasets.offline import entries, notes, unnoted
from hfpatch._patches.datasets.offline.entries import Entry
from hfpatch._patches.datasets.offline.notes import Notes

_UNTURNED = "_hfpatch_unturned"  # an attribute of a builder
_OFFLINE = "OfflineModeIsEnabled"
# Of requests and httpx. The built-in ConnectionError is not among them, as stock raises it for refusals too.
_UNREACHABLE = {_OFFLINE, "ConnectionError", "Timeout", "ConnectError", "TimeoutException"}


@dataclass
class _Try:
    """Stock's own try at a call."""

    answer: Any = None
    error: Exception | None = None
    has_turned_to_cache: bool = False
    was_unreachable: bool = False  # the Hub, when it did

    def is_online(self) -> bool:
        return not (self.has_turned_to_cache or _is_offline())

    def allows_a_note(self) -> bool:
        """An error that the Hub has answered with stays one."""
        if self.error is None:
            return self.has_turned_to_cache  # Otherwise it has just looked at the files themselves.
        if self.has_turned_to_cache:
            return self.was_unreachable
        return _is_offline() or _OFFLINE in _kinds(self.error)

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.answer


_try: ContextVar[_Try | None] = ContextVar("try", default=None)
_is_listing: ContextVar[bool] = ContextVar("is_listing", default=False)
_awaited: dict[int, Notes] = {}  # by the id of a builder, which may have no hash


def _is_offline() -> bool:
    return bool(config.HF_DATASETS_OFFLINE or getattr(config, "HF_HUB_OFFLINE", False))


def _kinds(error: BaseException | None) -> Iterator[str]:
    """The names of its classes, and of those of the errors that led to it."""
    for _ in range(10):
        if error is not None:
            yield from (kind.__name__ for kind in type(error).__mro__ if kind.__module__ != "builtins")
            error = error.__cause__ or error.__context__


def _stocks_try(call: Call) -> _Try:
    made, outer = _Try(), _try.get()
    try:
        made.answer = call.within(_try, made)
    except Exception as error:
        raise_if_from_signal_handler(error)
        made.error = error
    if outer is not None:
        outer.has_turned_to_cache, outer.was_unreachable = made.has_turned_to_cache, made.was_unreachable
    return made


def find_dataset(call: Call) -> object:
    """hub-retry may ask again after stock has turned to its cache in vain."""
    if (made := _try.get()) is not None:
        made.has_turned_to_cache = False
    return call()


def find_in_cache(call: Call) -> object:
    if (made := _try.get()) is not None:
        made.has_turned_to_cache = True
        # Now, since stock cuts the chain of this error when it raises it again.
        made.was_unreachable = not _UNREACHABLE.isdisjoint(_kinds(sys.exc_info()[1]))
    return call()


def _given(call: Call) -> dict[str, Any]:
    """None is the default of stock's own parameters. For an option of a loader it is a value."""
    arguments = call.arguments().items()
    return {name: value for name, value in arguments if value is not None or name not in call.positional}


def _notes_of(arguments: Mapping[str, Any]) -> Notes | None:
    """None for a call that names anything local, since that may have changed."""
    with or_stock("read the arguments of a load"):
        path = str(arguments["path"])
        files = list(_strings([arguments.get("data_files"), arguments.get("data_dir")]))
        if path in packaged_modules._PACKAGED_DATASETS_MODULES:
            is_remote = bool(files) and all(map(_is_address, files))
        else:  # A relative name is one in the repository.
            names_local = any(
                os.path.isabs(name) or ("://" in name and not _is_address(name)) for name in files
            )
            is_remote = not (
                os.path.exists(path) or path.endswith(".py") or os.path.isabs(path) or names_local
            )
        if is_remote and "://" not in str(arguments.get("cache_dir")):
            return Notes(arguments)
    return None


def _is_address(name: str) -> bool:
    """In a chain such as ``zip://a::https://b``, the last part says where the file is."""
    protocol, is_url, _ = name.rpartition("::")[2].partition("://")
    return bool(is_url) and protocol not in ("file", "local")


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
    elif value is not None:
        yield str(value)


# load_dataset and load_dataset_builder


def make_builder(call: Call) -> object:
    arguments = _given(call)
    if (own := _notes_of(arguments)) is None:
        return call()
    stock = _stocks_try(call)
    if stock.error is None and stock.is_online():
        with or_stock("note what a load resolved to"):
            if _can_stand_in_for(stock.answer, arguments):
                own.write(notes.BUILDER, entries.for_note(stock.answer))
                _awaited[id(stock.answer)] = own
                weakref.finalize(stock.answer, _awaited.pop, id(stock.answer), None)
    elif stock.allows_a_note():
        with or_stock("look for a note of a load"):
            if (builder := _from_cache(own, notes.significant(arguments), stock)) is not None:
                return builder
    elif stock.error is None:
        with or_stock("look for a note of a load"):
            loaded = entries.from_note(own.cache, own.read(notes.DATA))
            if loaded is not None and loaded.folder != entries.folder_of(stock.answer):
                vars(stock.answer)[_UNTURNED] = True
                stock.answer.download_and_prepare = functools.partial(_build_or_load, stock.answer, loaded)
    return stock.result()


def _build_or_load(builder: Any, loaded: Entry, *args: object, **kwargs: object) -> object:
    """In offline mode stock can name a folder for files that it cannot fetch, or takes for missing."""
    if not _is_first_turn(builder):
        return entries.prepare_again(builder, *args, **kwargs)
    del builder.download_and_prepare
    try:
        return builder.download_and_prepare(*args, **kwargs)
    except Exception as error:
        raise_if_from_signal_handler(error)
    _decisions.fired("offline-cache", "it found a load's folder without the network")
    return _turn_into(builder, loaded, _Try(), "download_and_prepare", *args, **kwargs)


def _can_stand_in_for(builder: Any, arguments: Mapping[str, Any]) -> bool:
    """Not for a script that is given local files, or that does more on loading than read its Arrow files."""
    kind = type(builder)
    if not kind.__module__.startswith("datasets.") and (
        arguments.get("data_files") or arguments.get("data_dir")
    ):
        return False
    steps = ("_post_process", "_as_dataset", "as_dataset")
    return all(getattr(kind, name, None) is getattr(DatasetBuilder, name, None) for name in steps)


def prepare(call: Call) -> object:
    result, builder = call(), call.args[0]
    if (
        id(builder) in _awaited
        and call.get("output_dir") is None
        and call.get("file_format", "arrow") == "arrow"
    ):
        with or_stock("note what a load resolved to"):
            _awaited[id(builder)].write(notes.DATA, {"folder": entries.folder_of(builder)})
    return result


def _from_cache(own: Notes, call: Mapping[str, Any], stock: _Try) -> Any:
    """None where stock's answer stands.

    The last builder that this call gave may be of a newer revision than the last rows, and never built.
    """
    shown = entries.from_note(own.cache, own.read(notes.BUILDER))
    loaded = entries.from_note(own.cache, own.read(notes.DATA)) or (
        shown if shown and shown.is_built() else None
    )
    loaded = loaded or _without_a_note(own, call, stock, is_known=shown is not None)
    shown = shown or loaded
    stocks = None if stock.error else entries.folder_of(stock.answer)
    if shown is None or (shown.folder == stocks and (loaded is None or loaded.folder == stocks)):
        return None
    log.info("offline-cache takes %s for this call", shown.path)
    _decisions.fired("offline-cache", "it found a load's folder without the Hub")
    if stock.error is None:
        _warn_of_newer_entry(own, call, loaded, str(stocks))
    if stock.error is None and not type(stock.answer).__module__.startswith("datasets."):
        # A script's builder can do much that no stand-in can, so it stays until it is asked for the rows.
        if loaded is not None and loaded.folder != stocks:
            stock.answer.as_streaming_dataset = functools.partial(entries.stream_script, stock.answer)
            _divert(stock.answer, loaded, stock, keeps_output_dir=True)
            stock.answer.as_dataset = functools.partial(_read_noted, stock.answer, loaded, stock)
        return stock.answer
    builder = shown.builder()
    if stock.error is None:
        # A job that works offline on stock can count on these, which a builder lacks until it has built.
        builder.info.splits = builder.info.splits or stock.answer.info.splits
        builder.info.features = builder.info.features or stock.answer.info.features
    if shown != loaded:
        _divert(builder, loaded, stock, keeps_output_dir=shown.is_built())
    if not shown.is_built():
        vars(builder)[_UNTURNED] = True
        builder.as_dataset = functools.partial(_read_noted, builder, loaded, stock)
    can_stream = type(builder).__name__ == "Cache"
    if not (can_stream and shown.is_built()):
        builder.as_streaming_dataset = functools.partial(_stream, loaded if can_stream else None, stock)
    return builder


def _divert(builder: Any, loaded: Entry | None, stock: _Try, keeps_output_dir: bool) -> None:
    """Have `download_and_prepare` give the rows that this call last loaded."""
    vars(builder)[_UNTURNED] = True
    builder.download_and_prepare = functools.partial(_prepare_noted, builder, loaded, stock, keeps_output_dir)


def _prepare_noted(
    builder: Any, loaded: Entry | None, stock: _Try, keeps_output_dir: bool, *args: object, **kwargs: object
) -> object:
    if loaded is None:
        stock.result()  # If it raises, the builder stays as it is.
    if not _is_first_turn(builder):
        return entries.prepare_again(builder, *args, **kwargs)
    del builder.download_and_prepare
    vars(builder).pop("as_dataset", None)
    if keeps_output_dir and entries.has_output_dir(args, kwargs) and type(builder).__name__ != "Parquet":
        return builder.download_and_prepare(*args, **kwargs)
    return _turn_into(builder, loaded, stock, "download_and_prepare", *args, **kwargs)


def _read_noted(builder: Any, loaded: Entry | None, stock: _Try, *args: object, **kwargs: object) -> object:
    if loaded is None:
        stock.result()  # If it raises, the builder stays as it is.
    if not _is_first_turn(builder):
        return type(builder).as_dataset(builder, *args, **kwargs)
    return _turn_into(builder, loaded, stock, "as_dataset", *args, **kwargs)


def _is_first_turn(builder: Any) -> bool:
    """The job may have kept or wrapped one of its methods, and a builder must be turned only once."""
    return bool(vars(builder).pop(_UNTURNED, False))


def _stream(entry: Entry | None, stock: _Try, *args: object, **kwargs: object) -> object:
    return (stock.result() if entry is None else entry.builder()).as_streaming_dataset(*args, **kwargs)


def _turn_into(
    builder: Any, entry: Entry | None, stock: _Try, method: str, *args: object, **kwargs: object
) -> object:
    """The caller goes on with this very object, once it has asked for rows that it does not have."""
    other = entry.builder(stock.answer) if entry is not None else stock.result()
    builder.__class__, builder.__dict__ = type(other), dict(vars(other))
    return getattr(builder, method)(*args, **kwargs)


def _without_a_note(own: Notes, call: Mapping[str, Any], stock: _Try, is_known: bool) -> Entry | None:
    """With `is_known`, a note says that the call means an entry that was never built."""
    path = str(call["path"])
    found = [] if path in packaged_modules._PACKAGED_DATASETS_MODULES else unnoted.cached(own.cache, path)
    if stock.error is None:
        _warn_of_other_revision(call, found, entries.folder_of(stock.answer))
        return None
    taken, has_plain_names = own.folders_of_other_calls(), gates.loaded("datasets") >= (2, 16)
    meant = [each for each in found if unnoted.can_mean(call, each, has_plain_names)]
    if len(meant) == 1 and meant[0].folder not in taken and not is_known:
        warn_once(
            f"{path} is loaded from {meant[0].path}, the one entry that this call can mean. It has no note, "
            "so it may be of another revision, or of a part of the files."
        )
        return meant[0]
    if stock.error.args and isinstance(stock.error.args[0], str) and len(stock.error.args) == 1:
        stock.error.args = (f"{stock.error.args[0]}\n{unnoted.advice(found)}",)
    return None


def _warn_of_newer_entry(own: Notes, call: Mapping[str, Any], loaded: Entry | None, stocks: str) -> None:
    is_other = loaded is not None and stocks != loaded.folder and entries.built(own.cache, stocks)
    if loaded is not None and is_other and stocks not in own.folders_of_other_calls():
        warn_once(
            f"{call['path']} is loaded from {loaded.path}, as it last was online with hfpatch. Stock would "
            f"take {stocks}, which a job without hfpatch has made, and which may be a newer revision."
        )


def _warn_of_other_revision(call: Mapping[str, Any], found: list[Entry], folder: str) -> None:
    others = [
        each for each in found if each.folder != folder and each.folder.split("/")[1] == folder.split("/")[1]
    ]
    if str(call.get("revision")) not in folder and (others or "revision" in call):
        warn_once(
            f"the rows of {call['path']} may be another revision's: stock takes the newest cache. "
            "Make the same call once online, with hfpatch, on this cache."
        )


# get_dataset_config_names and get_dataset_split_names


def _names(kind: str, call: Call) -> object:
    if (own := _notes_of(_given(call))) is None:
        return call()
    stock = _stocks_try(call)
    with or_stock("use the note of a dataset's names"):
        if stock.error is None and stock.is_online():
            own.write(kind, {"names": list(map(str, stock.answer))})
        elif (
            stock.allows_a_note()
            and not _is_listing.get()
            and isinstance(names := (own.read(kind) or {}).get("names"), list)
        ):
            _decisions.fired("offline-cache", "it gave a dataset's names without the Hub")
            return names
    return stock.result()


def _infos(call: Call) -> object:
    """It asks for every config that it is told of, so offline it must not be told of more than on stock."""
    return call.within(_is_listing, True)


def _changes(release: Release) -> list[Change]:
    owners = "hfpatch._patches.datasets.owners"
    return [
        *(Shared(owners, "loading_hooks"), Shared(owners, "builder_hooks"), BUILDS),
        Hook("datasets.inspect", "get_dataset_infos", _infos),
        Hook(
            "datasets.inspect",
            "get_dataset_config_names",
            functools.partial(_names, notes.CONFIGS),
            ("path",),
        ),
        Hook(
            "datasets.inspect", "get_dataset_split_names", functools.partial(_names, notes.SPLITS), ("path",)
        ),
    ]


CHANGES = {"datasets": _changes}
