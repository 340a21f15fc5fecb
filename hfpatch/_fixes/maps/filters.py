"""An unbatched `filter` converts and decodes only the columns that its function reads.

Stock makes a dict of all columns for each row. A column is left out only if the function's code uses its row
in no other way than `row["label"]`, `row.get("label")` and `len(row["label"])`. It may make no other call,
since code that it calls could look into its frame, as `eval` does. Of a list that the code only gives to
`len`, the function gets a `range` of that length.
"""

from __future__ import annotations

import functools
from types import CodeType, FunctionType, MethodType
from typing import NamedTuple

from datasets.formatting import formatting
from pyarrow import compute

from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._fixes.arrow_types import is_list
from hfpatch._sharing.proofs import bytecode
from hfpatch._sharing.proofs.bytecode import Step

_NO_COLUMN = None  # It is no string, so the function cannot look it up.
_NULL = Step("null")  # It stands beside what is about to be called.
_GET = [Step("attribute", "get"), _NULL]
_LEN = Step("load_global", "len")
_CALL_WITH_ONE = Step("call", (bytecode.CALL_WITH_TWO.argument[0] - 1, ()))
_MAY_RUN_CODE = ("call", "call_unpacked", "make_function", "import_module", "refuse")


class _Reads(NamedTuple):
    names: frozenset[str]
    counted: frozenset[str]  # those of which only the length is used


def indices(call: Call) -> object:
    batch = next((each for each in call.args if type(each) is formatting.LazyBatch), None)
    if batch is None or call.get("batched"):
        return call()
    reads, counts = None, {}
    with or_stock("find the columns that a filter reads"):
        if reads := _names_read(call.get("function")):
            counts = _counts(batch, reads.counted)
    names = [name for name in batch if reads is None or name in reads.names]
    # A plain dict is also quicker to index. Stock counts the rows of its first column.
    columns: dict[object, object] = {name: counts.get(name) or batch[name] for name in names}
    columns = columns or {_NO_COLUMN: range(batch.pa_table.num_rows)}
    call.args = tuple(columns if each is batch else each for each in call.args)
    return call()


def _counts(batch: formatting.LazyBatch, names: frozenset[str]) -> dict[str, list[range]]:
    """For each of these columns that holds lists and no null, a range as long as each list."""
    columns = {name: batch.pa_table.column(name) for name in names & batch.keys_to_format}
    return {
        name: list(map(range, compute.list_value_length(column).to_numpy().tolist()))
        for name, column in columns.items()
        if is_list(column.type) and not column.null_count
    }


def _names_read(function: object, position: int = 0) -> _Reads | None:
    """What `function` looks up in its argument at `position`, or None if it may do more with that."""
    if type(function) is functools.partial:
        return _names_read(function.func, position + len(function.args))
    if type(function) is MethodType:
        return _names_read(function.__func__, position + 1)
    if type(function) is not FunctionType or position >= function.__code__.co_argcount:
        return None
    return None if "len" in function.__globals__ else _names_in_code(function.__code__, position)


@functools.lru_cache(maxsize=64)
def _names_in_code(code: CodeType, position: int) -> _Reads | None:
    row = Step("load", code.co_varnames[position])
    steps = bytecode.steps(code)
    joins = {step.argument for step in steps if step.name == "branch"}
    names: set[str] = set()
    whole: set[str] = set()
    understood: set[int] = set()
    for number in (number for number, step in enumerate(steps) if step == row):
        name, span = _use_at(steps, number)
        if type(name) is not str or joins.intersection(span[1:]):
            return None
        names.add(name)
        if span.start == number:  # The use does not start with `len`.
            whole.add(name)
        understood.update(span)
    others = (step for number, step in enumerate(steps) if number not in understood)
    if row.argument in code.co_cellvars or any(step.name in _MAY_RUN_CODE for step in others):
        return None
    return _Reads(frozenset(names), frozenset(names - whole))


def _use_at(steps: list[Step], number: int) -> tuple[object, range]:
    """The name that is looked up in the row that this step loads, or None, and the steps that do so."""
    after = steps[number + 1 : number + 6]
    kinds = [step.name for step in after]
    if after[:2] == _GET:
        for rest in (["constant", "call"], ["constant", "constant", "call"]):
            if kinds[2 : 2 + len(rest)] == rest:
                return after[2].argument, range(number, number + 3 + len(rest))
    if kinds[:2] != ["constant", "subscript"]:
        return None, range(0)
    start = number - 1 - (steps[number - 1] == _NULL)
    if after[2:3] == [_CALL_WITH_ONE] and start >= 0 and steps[start] == _LEN:
        return after[0].argument, range(start, number + 4)
    return after[0].argument, range(number, number + 3)
