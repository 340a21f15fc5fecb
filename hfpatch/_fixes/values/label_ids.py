"""The labels of a newer dataset card, whose ids are strings, can be read. 2.6.0 and 2.6.1 want numbers."""

from __future__ import annotations

from hfpatch._engine.call import Call


def _with_numbers(node: object) -> object:
    if isinstance(node, list):
        return [_with_numbers(each) for each in node]
    if not isinstance(node, dict):
        return node
    if isinstance(names := node.get("names"), dict) and all(str(key).isdecimal() for key in names):
        return {**node, "names": {int(key): name for key, name in names.items()}}
    return {key: _with_numbers(value) for key, value in node.items()}


def from_yaml(call: Call) -> object:
    call.set("yaml_data", _with_numbers(call.get("yaml_data")))
    return call()
