"""With features given, a dict may be `None` or lack a key.

Before 2.19 `from_dict` fails on a column of dicts that has a `None`, and before 2.17 on a dict that lacks a
key. A key that the features do not have is still stock's to judge.
"""

from __future__ import annotations

from typing import Any

from datasets.features import features as stock

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import suppress


def _encoded(feature: Any, value: Any) -> object:
    if value is None:
        return None
    if isinstance(feature, dict) and isinstance(value, dict) and value.keys() <= feature.keys():
        return {name: _encoded(inner, value.get(name)) for name, inner in feature.items()}
    if isinstance(feature, list) and isinstance(value, (list, tuple)):
        return [_encoded(feature[0], item) for item in value]
    return stock.encode_nested_example(feature, value)


def _column(feature: object, values: object) -> list[object]:
    return [_encoded(feature, value) for value in stock.cast_to_python_objects(values)]


def encode(call: Call) -> object:
    try:
        return call()
    except (TypeError, ValueError, KeyError):
        features = call.args[0]
        batch = call.get("batch")
        with suppress(Exception):  # If the values do not fit, the job gets stock's error.
            if batch is None:
                encoded: object = _column(features[call.get("column_name")], call.get("column"))
            else:
                encoded = {name: _column(features[name], batch[name]) for name in {**batch, **features}}
            _decisions.fired("exact-values", "it encoded a dict that is None or lacks a key")
            return encoded
        raise
