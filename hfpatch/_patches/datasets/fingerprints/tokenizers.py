"""The part of stable-fingerprint that hashes a used tokenizer as it was before use.

Each call of a fast tokenizer stores its truncation and padding in the Rust backend, where the
pickle finds them. Just clearing them would also erase what tokenizer.json or the user configured,
which moves stable fingerprints and merges different ones. So calls are watched, and only what a
call changed is left out. Nothing is stored on the tokenizer, and hashing never modifies it.
"""

from __future__ import annotations

import weakref
from typing import Any

from hfpatch._engine.patch import Call, Hook, Release
from hfpatch._mechanisms.snapshots import libraries
from hfpatch._patches.datasets.fingerprints import hashing

_HEAD_END = b',"added_tokens":'  # In the backend's JSON, truncation and padding come before this.

# The id of a tokenizer -> its settings before any call, and after the last.
_calls: dict[int, tuple[Any, Any]] = {}

# What each pickler has come across. Not kept in its `__dict__`, since touching that slows it by a tenth.
_notes: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


def _stored_settings_matter(made: hashing.Hashing) -> bool:
    """Whether anything in this fingerprint goes around a tokenizer's call, which would set them anew."""
    found = made.snapshot()
    bypasses = found.words & libraries.TOKENIZER_BYPASSES
    return bool(found.exhausted or found.hides_code or bypasses or made.holds_backend)


def _settings(backend: Any) -> tuple[object, object]:
    return backend.truncation, backend.padding


def _watch(call: Call) -> object:
    tokenizer = call.args[0]
    key, now = id(tokenizer), _settings(tokenizer._tokenizer)
    if key not in _calls:
        weakref.finalize(tokenizer, _calls.pop, key, None)
    unused, after = _calls.get(key, (now, now))
    result = call()
    _calls[key] = (unused if now == after else now, _settings(tokenizer._tokenizer))  # else: set by hand
    return result


def _hooks(module: str, kind: str) -> dict[str, Any]:
    return {module: lambda release: [Hook(module, f"{kind}.set_truncation_and_padding", _watch)]}


CHANGES = {
    **_hooks("transformers.tokenization_utils_fast", "PreTrainedTokenizerFast"),
    **_hooks("transformers.tokenization_utils_tokenizers", "TokenizersBackend"),
}


def reduce(pickler: Any, value: Any, release: Release, made: hashing.Hashing) -> object:
    """How to pickle `value` if it is a used tokenizer or its backend, and otherwise None."""
    notes = _notes.setdefault(pickler, {})
    if hashing.is_backend(type(value)):
        if id(value) in notes.get("backends", ()):
            return _reduce_backend(value, notes["backends"][id(value)], pickler.proto)
    elif made.may_steady(value):
        unused, after = _calls.get(id(value), (None, None))
        if unused != after and after == _settings(value._tokenizer) and not _stored_settings_matter(made):
            notes.setdefault("backends", {})[id(value._tokenizer)] = unused
            made.left_out.append(after)
        if vars(value).get("deprecation_warnings"):  # which warnings it has shown
            return _reduce_wrapper(value, pickler.proto, release)
    return None


def _reduce_wrapper(tokenizer: Any, protocol: int, release: Release) -> object:
    if release >= (2, 16):  # Stock has a reducer of its own, whose bytes these must equal.
        make, arguments, state = type(tokenizer), (), dict(vars(tokenizer))
        if isinstance(state.get("cache"), dict):
            state["cache"] = {}
    else:
        make, arguments, state = tokenizer.__reduce_ex__(protocol)[:3]
    return make, arguments, {**state, "deprecation_warnings": {}}


def _reduce_backend(backend: Any, settings: tuple[Any, Any], protocol: int) -> object:
    make, arguments, state = backend.__reduce_ex__(protocol)[:3]
    blank = type(backend)(*backend.__getnewargs__())
    truncation, padding = settings
    if truncation is not None:
        blank.enable_truncation(**truncation)
    if padding is not None:
        blank.enable_padding(**padding)
    head, found, _ = blank.__getstate__().partition(_HEAD_END)
    _, also_found, rest = state.partition(_HEAD_END)
    return (make, arguments, head + _HEAD_END + rest) if found and also_found else None
