"""An unbatched `filter` converts and decodes only the columns that its function reads.

Stock makes a dict of all columns for each row. A column is left out only if the function's code does nothing
with its row but look up names that are written there, as in `row["label"]` and `row.get("label")`.
It may call only a few builtins and the methods of texts, lists and dicts, since other code could look into
its frame.
"""

from __future__ import annotations

import functools
from types import CodeType, FunctionType, MethodType

from datasets.formatting import formatting

from hfpatch._engine.call import Call
from hfpatch._faults import or_stock
from hfpatch._sharing.proofs import bytecode
from hfpatch._sharing.proofs.bytecode import Step

_NO_COLUMN = ""
_GET = [Step("attribute", "get"), Step("null")]  # Without the null, the method is not called here.
_ARGUMENTS_OF_GET = (["constant", "call"], ["constant", "constant", "call"])
_BUILTINS = frozenset("abs all any bool float int len max min set sorted str sum".split())
_METHODS = frozenset([*dir(str), *dir(list), *dir(dict)])


def indices(call: Call) -> object:
    batch = next((each for each in call.args if type(each) is formatting.LazyBatch), None)
    if batch is None or call.get("batched"):
        return call()
    read = None
    with or_stock("find the columns that a filter reads"):
        read = _names_read(call.get("function"))
    names = [name for name in batch if read is None or name in read]
    # A plain dict is also quicker to index. Stock counts the rows of its first column.
    columns = {name: batch[name] for name in names} or {_NO_COLUMN: range(batch.pa_table.num_rows)}
    call.args = tuple(columns if each is batch else each for each in call.args)
    return call()


def _names_read(function: object, position: int = 0) -> frozenset[str] | None:
    """What `function` looks up in its argument at `position`, or None if it may do more with that."""
    if type(function) is functools.partial:
        return _names_read(function.func, position + len(function.args))
    if type(function) is MethodType:
        return _names_read(function.__func__, position + 1)
    if type(function) is FunctionType and position < function.__code__.co_argcount:
        is_shadowed = not _BUILTINS.isdisjoint(function.__globals__)
        return None if is_shadowed else _names_in_code(function.__code__, position)
    return None


@functools.lru_cache(maxsize=64)
def _names_in_code(code: CodeType, position: int) -> frozenset[str] | None:
    row = code.co_varnames[position]
    steps = bytecode.steps(code)
    if row in code.co_cellvars or not _has_plain_calls(code):
        return None
    joins = {step.argument for step in steps if step.name == "branch"}
    names = set()
    for start in (number + 1 for number, step in enumerate(steps) if step == Step("load", row)):
        end = next((n for n in range(start, len(steps)) if steps[n].name in ("subscript", "call")), start)
        name = _name_looked_up(steps[start : end + 1])
        if name is None or joins.intersection(range(start, end + 1)):
            return None
        names.add(name)
    return frozenset(names)


def _has_plain_calls(code: CodeType) -> bool:
    """Whether each call is that of a listed builtin, a listed method, or a comprehension of this kind."""
    steps = bytecode.steps(code)
    inner = list(bytecode.nested(code))
    builtins = [step for step in steps if step.name == "load_global" and step.argument in _BUILTINS]
    methods = [
        step for step, after in zip(steps, steps[1:]) if (step.name, after.name) == ("attribute", "null")
    ]
    calls = [step for step in steps if step.name in ("call", "call_unpacked")]
    return (
        len(calls) == len(builtins) + len(methods) + len(inner)
        and all(step.argument in _METHODS for step in methods)
        and all(each.co_name != "<lambda>" and _has_plain_calls(each) for each in inner)
        and not any(step.name == "refuse" for step in steps)
    )


def _name_looked_up(steps: list[Step]) -> str | None:
    """The name, if these steps are `[name]`, `.get(name)` or `.get(name, constant)`."""
    if [step.name for step in steps] == ["constant", "subscript"]:
        name = steps[0].argument
    elif steps[:2] == _GET and [step.name for step in steps[2:]] in _ARGUMENTS_OF_GET:
        name = steps[2].argument
    else:
        return None
    return name if type(name) is str else None
