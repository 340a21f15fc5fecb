"""Holds a generated call to the laws of a correction."""

import json

from corrections.generated import calls

BROKEN = ("FAILS", "NEITHER", "SILENT", "FALSE WARNING", "OUR ERROR")


def leaves(value):
    """Some releases order their columns by the hash seed."""
    if isinstance(value, dict):
        return leaves([value[key] for key in sorted(value)])
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, list) else [value]


def is_nearer_to_its_input(stock, patched):
    """Each value is stock's or the one that was written."""
    found = [leaves(each) for each in (stock["values"], patched["values"], patched["written"])]
    return len(set(map(len, found))) == 1 and all(
        ours in (stocks, exact) for stocks, ours, exact in zip(*found)
    )


def verdict(seed, stock, patched, newest=None):
    """Without the `newest` release's result, any other than stock's passes if it is warned of."""
    if "error" in stock:
        return "fails on stock" if "error" in patched else "cured"
    if "error" in patched:
        return "FAILS"
    if any("could not" in line for line in patched["said"]):
        return "OUR ERROR"
    has_warned = any(" changes the " in line for line in patched["said"])
    if json.dumps(patched["values"], sort_keys=True) == json.dumps(stock["values"], sort_keys=True):
        return "FALSE WARNING" if has_warned else "stock's"
    if not has_warned:
        return "SILENT"
    if newest is not None and patched["values"] == newest.get("values"):
        return "the newest's"
    if names := calls.UNFIXED.get(calls.call_of(seed)):
        return f"listed: {' or '.join(names)}" if is_nearer_to_its_input(stock, patched) else "NEITHER"
    return "corrected" if newest is None else "NEITHER"
