"""What the tests of snapshots have in common."""

import io
import pickle

from hfpatch._mechanisms.snapshots import walk


def take(function, **options):
    return walk.take({"the function": function}, **options)


def take_with_values(module, source, *values):
    """For each value, the snapshot of a function that holds the HELD that `source` makes of VALUE."""
    works = [module(f"VALUE = {value}\n{source}\ndef work(row): return HELD").work for value in values]
    return list(map(take, works))


def changed(before, after):
    assert before.problem is after.problem is None
    return [
        name for name in {**before.parts, **after.parts} if before.parts.get(name) != after.parts.get(name)
    ]


def memo_of(value):
    """What a pickler remembers once it has saved `value`."""
    pickler = pickle._Pickler(io.BytesIO())
    pickler.dump(value)
    return pickler.memo
