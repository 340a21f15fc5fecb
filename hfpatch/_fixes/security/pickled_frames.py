"""Before 5.2 the `pandas` loader unpickles its files, which runs whatever code they hold."""

from __future__ import annotations

from hfpatch._engine.call import Call
from hfpatch._fixes.security import origins
from hfpatch._stock import data_files


def split(call: Call) -> object:
    for file in filter(origins.is_guarded, data_files(call.args[0])):
        raise origins.refusal(file, "the pandas loader would unpickle it, which can run any code")
    return call()
