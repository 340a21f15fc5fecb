"""`TranslationVariableLanguages` takes the rows that it has itself encoded, as it does from 2.16."""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call


def encode(call: Call) -> object:
    row = call.get("translation_dict")
    try:
        return call()
    except ValueError:
        if set(row) != {"language", "translation"}:
            raise
    _decisions.fired("failed-calls", "it took a translation that was encoded already")
    return row
