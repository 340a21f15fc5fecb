"""Turns the bytecode of Python 3.8 to 3.14 into one small set of steps, which `flow.py` runs.

An instruction that is not named here becomes `forget`, which lets all that is on the stack escape.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import re
import sys
from types import CodeType
from typing import Any, Iterator, NamedTuple


class Step(NamedTuple):
    name: str  # of a method of `flow._Frame`
    argument: Any = None


_IGNORED = "NOP RESUME EXTENDED_ARG PRECALL MAKE_CELL COPY_FREE_VARS NOT_TAKEN DELETE_FAST"
_FIXED: dict[str, tuple[Step, ...]] = {
    **dict.fromkeys(_IGNORED.split(), ()),
    **dict.fromkeys(["POP_TOP", "POP_ITER"], (Step("drop"),)),
    **dict.fromkeys(["TO_BOOL", "UNARY_NOT"], (Step("test_truth"), Step("unknown"))),
    **dict.fromkeys(["LOAD_CLOSURE", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"], (Step("unknown"),)),
    **dict.fromkeys(["STORE_SUBSCR", "DELETE_SUBSCR"], (Step("swap", 2), Step("change"))),
    **dict.fromkeys(["RAISE_VARARGS", "RERAISE"], (Step("forget"), Step("stop"))),
    **dict.fromkeys(["SET_ADD", "SET_UPDATE"], (Step("take_members"),)),
    **dict.fromkeys(["FORMAT_SIMPLE", "CONVERT_VALUE"], (Step("format", 1),)),
    **dict.fromkeys(["LOAD_BUILD_CLASS", "IMPORT_STAR"], (Step("refuse", "defines a class"),)),
    "FORMAT_WITH_SPEC": (Step("format", 2),),
    "BINARY_SUBSCR": (Step("subscript"),),
    "CONTAINS_OP": (Step("contains"),),
    "IS_OP": (Step("drop"), Step("drop"), Step("unknown")),
    "PUSH_NULL": (Step("null"),),
    "DUP_TOP": (Step("copy", 1),),
    "DUP_TOP_TWO": (Step("copy", 2), Step("copy", 2)),
    "ROT_TWO": (Step("swap", 2),),
    "ROT_THREE": (Step("swap", 3), Step("swap", 2)),
    "LOAD_FAST_AND_CLEAR": (Step("nothing"),),
    "RETURN_VALUE": (Step("give_back"), Step("stop")),
    "RETURN_CONST": (Step("unknown"), Step("give_back"), Step("stop")),
}
_OPERATORS = {"AND": "&", "OR": "|", "XOR": "^", "SUBTRACT": "-", "MODULO": "%"}  # before Python 3.11
_GIVE_ONE = ("BINARY_", "INPLACE_", "UNARY_", "BUILD_", "GET_ITER", "LIST_TO_TUPLE", "CALL_INTRINSIC_")
_GIVE_NONE = ("LIST_APPEND", "LIST_EXTEND", "MAP_ADD", "DICT_MERGE", "DICT_UPDATE", "STORE_SLICE")
_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])
_NAMING = frozenset([*dis.hasname, *dis.haslocal, *dis.hasfree])
CALL_WITH_TWO = Step("call", (4 if sys.version_info >= (3, 11) else 3, ()))
_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


def nested(code: CodeType) -> Iterator[CodeType]:
    """The functions, lambdas and comprehensions that are defined directly in `code`."""
    return (constant for constant in code.co_consts if type(constant) is CodeType)


def parameters(code: CodeType) -> tuple[str, ...]:
    """The names of the parameters, with `*args` and `**kwargs` last."""
    gathering = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + gathering]


def text(code: CodeType) -> bytes:
    """All that decides what the code does. Comments, line numbers and the file's name do not count."""
    return ascii(_without_places(code)).encode()


@functools.lru_cache(maxsize=8192)
def digest(code: CodeType) -> str:
    return hashlib.sha256(text(code)).hexdigest()[:16]


def _without_places(value: Any) -> object:
    if type(value) is not CodeType:
        return (sorted(map(ascii, value)),) if type(value) is frozenset else value
    return (
        (value.co_code, getattr(value, "co_exceptiontable", b""), value.co_flags & _FLAGS),
        (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount),
        (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars),
        [_without_places(constant) for constant in value.co_consts],
    )


@functools.lru_cache(maxsize=1024)
def steps(code: CodeType) -> list[Step]:
    """The argument of a `branch` is the index of a step."""
    found: list[Step] = []
    starts: dict[int, int] = {}
    keywords: Any = ()
    recent: list[dis.Instruction] = []
    for each in dis.get_instructions(code):
        starts[each.offset] = len(found)
        if each.opname == "KW_NAMES":  # Python 3.11 leaves its `argval` out.
            keywords = code.co_consts[each.arg or 0]
        elif each.opname in ("CALL", "CALL_METHOD", "CALL_FUNCTION", "CALL_KW", "CALL_FUNCTION_KW"):
            if each.opname.endswith("_KW"):
                keywords = recent[-1].argval
                found.append(Step("drop"))
            has_null = not each.opname.startswith("CALL_FUNCTION")
            found.append(Step("call", ((each.arg or 0) + 1 + has_null, keywords)))
            keywords = ()
        elif each.opname == "IMPORT_NAME":
            found.append(Step("import_module", (each.argval, recent[-2].argval, recent[-1].argval)))
        elif each.opcode in _JUMPS:
            found += _jump(each)
        else:
            found += _FIXED[each.opname] if each.opname in _FIXED else _translate(each, code)
        if each.opname != "EXTENDED_ARG":
            recent = [*recent[-1:], each]
    return [Step("branch", starts[step.argument]) if step.name == "branch" else step for step in found]


def _jump(each: dis.Instruction) -> list[Step]:
    name = each.opname
    branch = Step("branch", each.argval)
    if name.startswith("POP_JUMP"):
        return [Step("drop" if name.endswith("NONE") else "test_truth"), branch]
    if name.endswith("_OR_POP"):
        return [Step("copy", 1), Step("test_truth"), branch, Step("drop")]
    if name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")):
        return [branch, Step("stop")]
    if name != "FOR_ITER":
        return [Step("forget"), branch]
    if dis.stack_effect(each.opcode, each.arg, jump=True) > 0:  # From Python 3.12, the loop's end pops both.
        return [Step("unknown"), branch]
    return [Step("consume", (1, 0)), branch, Step("unknown"), Step("unknown")]


def _translate(each: dis.Instruction, code: CodeType) -> list[Step]:
    name = each.opname
    value = each.argval
    effect = dis.stack_effect(each.opcode, each.arg)
    if uses := re.findall("(LOAD|STORE)_FAST", name):  # From Python 3.13, one instruction can do two.
        return list(map(functools.partial(_local, code), uses, value if len(uses) > 1 else [value]))
    if name == "LOAD_GLOBAL":  # It may also push a NULL, which Python 3.13 has moved above the value.
        null = [Step("null")] * (effect - 1)
        load = Step("load_global", value)
        return [load, *null] if sys.version_info >= (3, 13) else [*null, load]
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return [Step("attribute", value), *[Step("null")] * effect]
    if name.startswith(("BINARY_", "INPLACE_")) and effect == -1:
        symbol = each.argrepr.rstrip("=") or _OPERATORS.get(name.partition("_")[2], "")
        return [Step("subscript") if symbol == "[]" else Step("operate", symbol)]
    if name == "COMPARE_OP":  # Python 3.8 has `in` and `is` here too.
        same = {"in": "CONTAINS_OP", "not in": "CONTAINS_OP", "is": "IS_OP", "is not": "IS_OP"}.get(value)
        return list(_FIXED[same]) if same else [Step("compare")]
    with_value = {
        **{"LOAD_DEREF": "load", "STORE_DEREF": "store", "DELETE_DEREF": "delete", "LOAD_CONST": "constant"},
        **{"COPY": "copy", "SWAP": "swap", "BUILD_SET": "make_set", "BUILD_TUPLE": "make_tuple"},
        **{"STORE_ATTR": "change", "DELETE_ATTR": "change", "STORE_GLOBAL": "change_global"},
    }
    with_count = {
        **{"MAKE_FUNCTION": "make_function", "SET_FUNCTION_ATTRIBUTE": "make_function"},
        **{"FORMAT_VALUE": "format", "CALL_FUNCTION_EX": "call_unpacked"},
    }
    if name in with_value:
        return [Step(with_value[name], value)]
    if name in with_count:
        return [Step(with_count[name], 1 - effect)]
    if name in ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
        before = Step("copy", 1) if name == "IMPORT_FROM" else Step("forget")
        return [before, Step("attribute", value)]
    if name.startswith(_GIVE_ONE):
        return [Step("consume", (1 - effect, 1))]
    if name in _GIVE_NONE:
        return [Step("consume", (-effect, 0))]
    if name == "END_FOR":
        return [Step("drop")] * -effect
    if name.startswith("UNPACK_"):
        return [Step("consume", (1, effect + 1))]
    return [Step("refuse", f"has the instruction {name}") if each.opcode in _NAMING else Step("forget")]


def _local(code: CodeType, use: str, name: str) -> Step:
    """From Python 3.13 these instructions also move the cell of a variable, to make a closure."""
    if name in code.co_cellvars or name in code.co_freevars:
        return Step("unknown") if use == "LOAD" else Step("consume", (1, 0))
    return Step(use.lower(), name)
