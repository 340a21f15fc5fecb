"""offline-cache: a call that worked online gives the same answer offline, on the same cache.

Stock needs the Hub to learn which folder of the cache a call means. Without it, it fails, or takes the folder
that was written last. Here each online call leaves a note of its answer. Stock always tries first, and a note
is read only once stock has turned to its cache, or is offline.

Offline, a script's builder comes from the revision that built the entry, or else from the newest cached
script, with a warning. From 2.16 an `output_dir` then gets Arrow files, whatever the `file_format`. A `map`
whose function holds the builder has another fingerprint than it has online. If online calls overlap, the call
that prepared its dataset last decides the note.

See https://github.com/huggingface/datasets/issues/7928
"""

from __future__ import annotations

import os
import re
import sys
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ContextManager, Iterator, Mapping

import datasets.builder
from datasets import config, packaged_modules

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call, setting
from hfpatch._faults import or_stock, raise_if_from_signal_handler
from hfpatch._fixes.hub import entries, note_rights, notes, scripts, stand_ins, unnoted
from hfpatch._fixes.hub.entries import Entry
from hfpatch._fixes.hub.notes import Notes
from hfpatch._log import log, warn_once
from hfpatch._stock import Builder, is_of_script

_LOAD, _STREAM, _NAMES = "load", "stream", "names"  # who asks for a builder, if not the job itself
_OFFLINE = "OfflineModeIsEnabled"
# The errors of requests and httpx. The built-in ConnectionError does not count, as stock raises it for
# refusals too.
_UNREACHABLE = {_OFFLINE, "ConnectionError", "Timeout", "ConnectError", "ProxyError", "TimeoutException"}


@dataclass
class _Try:
    """Stock's own try at a call."""

    own: Notes | None  # None where no builder is asked for
    answer: Any = None
    error: Exception | None = None
    has_turned_to_cache: bool = False
    was_unreachable: bool = False  # The Hub could not be reached when stock turned to its cache.

    def is_online(self) -> bool:
        return not (self.has_turned_to_cache or _is_offline())

    def allows_a_note(self) -> bool:
        """Whether a note may replace stock's result.

        An error that the Hub has answered with is never replaced.
        """
        if self.error is None:
            return self.has_turned_to_cache  # Otherwise stock has just looked at the files themselves.
        if self.has_turned_to_cache:
            return self.was_unreachable
        return _is_offline() or _OFFLINE in _kinds(self.error)

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.answer


_try: ContextVar[_Try | None] = ContextVar("try", default=None)
_is_listing: ContextVar[bool] = ContextVar("is_listing", default=False)
_caller: ContextVar[str | None] = ContextVar("caller", default=None)
# By the id of a builder, which may have no hash: its call's notes, and whether it was made online.
_followed: dict[int, tuple[Notes, bool]] = {}


def _is_offline() -> bool:
    return bool(config.HF_DATASETS_OFFLINE or getattr(config, "HF_HUB_OFFLINE", False))


def _kinds(error: BaseException | None) -> Iterator[str]:
    """The names of the error's classes, and of the classes of the errors that led to it."""
    for _ in range(10):
        if error is not None:
            yield from (kind.__name__ for kind in type(error).__mro__ if kind.__module__ != "builtins")
            error = error.__cause__ or error.__context__


def _stocks_try(call: Call, own: Notes | None = None) -> _Try:
    made = _Try(own)
    outer = _try.get()
    try:
        with setting(_try, made):
            made.answer = call()
    except Exception as error:
        raise_if_from_signal_handler(error)
        made.error = error
    if outer is not None:
        outer.has_turned_to_cache = made.has_turned_to_cache
        outer.was_unreachable = made.was_unreachable
    return made


def find_dataset(call: Call) -> object:
    """hub-retry may ask again after stock has turned to its cache in vain."""
    if (made := _try.get()) is not None:
        made.has_turned_to_cache = False
    return call()


def find_in_cache(call: Call) -> object:
    if (made := _try.get()) is not None:
        made.has_turned_to_cache = True
        # The error is read here, since stock cuts its chain of causes when it raises it again.
        made.was_unreachable = not _UNREACHABLE.isdisjoint(_kinds(sys.exc_info()[1]))
    module = call()
    if made is not None and made.own is not None:
        with or_stock("look for the script that a load has used"):
            to_return = _noted(made.own)[0]
            if (
                to_return is not None
                and to_return.is_built()
                and (noted := scripts.module_of(to_return, module))
            ):
                stocks_folder = to_return.folder.replace(noted.hash, module.hash)
                if not _may_be_newer(made.own, made.own.arguments, to_return, stocks_folder):
                    _decisions.fired("offline-cache", "it found a load's script without the Hub")
                    if stocks_folder != to_return.folder:
                        _say_of_other_rows(made.own.arguments, to_return, stocks_folder)
                    return noted
    return module


def _given(call: Call) -> dict[str, Any]:
    """The call's arguments.

    None is left out for stock's own parameters, where it is the default, and kept for a loader's options.
    """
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


def load(call: Call) -> ContextManager[None]:
    return setting(_caller, _STREAM if call.get("streaming") else _LOAD)


def make_builder(call: Call) -> object:
    arguments = _given(call)
    with or_stock("close the notes to other users"):
        note_rights.close(notes.cache_of(arguments))
    if (own := _notes_of(arguments)) is None:
        return call()
    stock = _stocks_try(call, own)
    with or_stock("use the notes of a load"):
        if stock.error is None and stock.is_online():
            if _caller.get() != _NAMES and _can_stand_in_for(stock.answer, arguments):
                own.write(notes.BUILDER, entries.for_note(stock.answer))
                _follow(stock.answer, own, is_online=True)
        elif stock.allows_a_note():
            if (builder := _from_cache(own, notes.significant(arguments), stock)) is not None:
                return builder
        elif stock.error is None:
            _follow(stock.answer, own, is_online=False)
    return stock.result()


def _follow(builder: datasets.builder.DatasetBuilder, own: Notes, is_online: bool) -> None:
    _followed[id(builder)] = own, is_online
    weakref.finalize(builder, _followed.pop, id(builder), None)


def _can_stand_in_for(builder: datasets.builder.DatasetBuilder, arguments: Mapping[str, Any]) -> bool:
    """False for a script that is given local files, and for a builder that does more on loading than read its
    Arrow files.
    """
    kind = type(builder)
    if is_of_script(builder) and (arguments.get("data_files") or arguments.get("data_dir")):
        return False
    steps = ("_post_process", "_as_dataset", "as_dataset")
    return all(
        getattr(kind, name, None) is getattr(datasets.builder.DatasetBuilder, name, None) for name in steps
    )


def prepare(call: Call) -> object:
    builder = call.args[0]
    is_for_the_cache = call.get("output_dir") is None and call.get("file_format", "arrow") == "arrow"
    if id(builder) not in _followed or not is_for_the_cache:
        return call()
    own, is_online = _followed[id(builder)]
    if not is_online:
        return _build_or_load(call, own)
    result = call()
    with or_stock("note what a load resolved to"):
        last_resolved = (own.read(notes.BUILDER) or {}).get("folder")
        folder = (own.read(notes.DATA) or {}).get("folder")
        # If both notes name one folder, the newest builder has been built, and ours may be an older one.
        if folder is None or folder != last_resolved:
            folder = entries.folder_of(builder)
        own.write(notes.DATA, {"folder": folder, "beside": entries.revisions(own.cache, folder)})
    return result


def _build_or_load(call: Call, own: Notes) -> object:
    """In offline mode stock can name a folder for files that it cannot fetch, or takes for missing."""
    builder = call.args[0]
    try:
        return call()
    except Exception as error:
        raise_if_from_signal_handler(error)
        last_built = entries.from_note(own.cache, own.read(notes.DATA))
        if last_built is None or last_built.folder == entries.folder_of(builder):
            raise
    _decisions.fired("offline-cache", "it found a load's folder without the network")
    del _followed[id(builder)]
    stand_ins.turn_into(builder, stand_ins.reader(last_built))
    return None


def _noted(own: Notes) -> tuple[Entry | None, Entry | None]:
    """The entry to return to the caller, and the entry whose rows this call last loaded.

    They differ if the call last resolved to a newer revision than it last built.
    """
    last_resolved = entries.from_note(own.cache, own.read(notes.BUILDER))
    last_built = entries.from_note(own.cache, own.read(notes.DATA))
    if last_built is None and last_resolved is not None and last_resolved.is_built():
        last_built = last_resolved
    if _caller.get() == _LOAD:
        return last_built, last_built
    return last_resolved or last_built, last_built


def _from_cache(own: Notes, call: Mapping[str, Any], stock: _Try) -> Builder | None:
    """A builder for the entry that the call means, or None if stock's answer stands."""
    to_return, last_built = _noted(own)
    if last_built is None:
        last_built = _without_a_note(own, call, stock, is_known=own.read(notes.BUILDER) is not None)
    to_return = to_return or last_built
    if to_return is None:
        return None
    if stock.error is None:
        folder = entries.folder_of(stock.answer)
        if last_built is not None and _may_be_newer(own, call, last_built, folder):
            _warn_of_revision(call)
            return None
        if to_return.folder == folder and (to_return.is_built() or is_of_script(stock.answer)):
            return None
        if _caller.get() != _LOAD and scripts.has_made(stock.answer, to_return):
            # The job may use any of the script's own attributes, which no stand-in has.
            _warn_of_revision(call)
            return None
    if _caller.get() == _STREAM and not stand_ins.CAN_STREAM:
        return None
    log.info("offline-cache takes %s for this call", to_return.path)
    if stock.error is None and _caller.get() != _NAMES and to_return.is_built():
        _say_of_other_rows(call, to_return, entries.folder_of(stock.answer))
    _decisions.fired("offline-cache", "it found a load's folder without the Hub")
    if to_return.is_built():
        return stand_ins.reader(to_return)
    return stand_ins.unbuilt(to_return, last_built, stock.answer, stock.error)


def _without_a_note(own: Notes, call: Mapping[str, Any], stock: _Try, is_known: bool) -> Entry | None:
    """The one entry that the call can mean, if there is one.

    `is_known` says that a note names an entry which was never built.
    """
    path = str(call["path"])
    found = [] if path in packaged_modules._PACKAGED_DATASETS_MODULES else unnoted.cached(own.cache, path)
    if stock.error is None:
        _warn_of_other_revision(call, found, entries.folder_of(stock.answer))
        return None
    taken = own.folders_of_other_calls()
    has_plain_names = gates.loaded("datasets") >= (2, 16)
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


def _may_be_newer(own: Notes, call: Mapping[str, Any], noted: Entry, stocks_folder: str) -> bool:
    """Whether stock's entry was built after the note was written, and so may hold this call's revision."""
    if re.fullmatch("[0-9a-f]{40}", str(call.get("revision"))) or stocks_folder == noted.folder:
        return False
    beside = (own.read(notes.DATA) or {}).get("beside") or ()
    return (
        stocks_folder in entries.revisions(own.cache, noted.folder)
        and stocks_folder not in beside
        and stocks_folder not in own.folders_of_other_calls(noted.info.get("config_name"))
    )


def _say_of_other_rows(call: Mapping[str, Any], to_return: Entry, stocks_folder: str) -> None:
    change = (
        f"it has the rows of {to_return.folder}, as it last had online, where stock takes {stocks_folder}"
    )
    again = "Steps that have run only on stock's rows are computed again."
    _decisions.corrected(
        "offline-cache", "it took another revision", "offline load", change, again, call["path"]
    )


def _warn_of_other_revision(call: Mapping[str, Any], found: list[Entry], folder: str) -> None:
    others = [
        each for each in found if each.folder != folder and each.folder.split("/")[1] == folder.split("/")[1]
    ]
    if str(call.get("revision")) not in folder and (others or "revision" in call):
        _warn_of_revision(call)


def _warn_of_revision(call: Mapping[str, Any]) -> None:
    warn_once(
        f"the rows of {call['path']} may be another revision's: stock takes the newest cache. "
        "Load it once online, with hfpatch, on this cache and with the same HF_MODULES_CACHE."
    )


# get_dataset_config_names and get_dataset_split_names


def config_names(call: Call) -> object:
    return _names(notes.CONFIGS, call)


def split_names(call: Call) -> object:
    return _names(notes.SPLITS, call)


def _names(kind: str, call: Call) -> object:
    if (own := _notes_of(_given(call))) is None:
        return call()
    with setting(_caller, _NAMES):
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


def infos(call: Call) -> object:
    """Give `get_dataset_infos` no noted config names.

    It asks about every config that it is told of, which could fail offline.
    """
    with setting(_is_listing, True):
        return call()
