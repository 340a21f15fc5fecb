"""What a function's code says that it uses: variables, imports and the environment."""

from __future__ import annotations

import dis
import hashlib
from dataclasses import dataclass, field
from types import CodeType
from typing import Iterator, Sequence

Steps = Sequence[dis.Instruction]

ENVIRONMENT = frozenset(["environ", "environb", "getenv", "getenvb", "expandvars"])

_GLOBAL = frozenset(
    ["LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"]
)
_CLOSURE = frozenset(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"])
_ATTRIBUTE = frozenset(["LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"])
TESTED_CONSTANT = "{...}"  # stands for the name of the set in `x in {"a", "b"}`
# Methods that change their object, by the first word of their name.
_MUTATORS = frozenset(
    [
        "add",
        "append",
        "appendleft",
        "clear",
        "discard",
        "extend",
        "insert",
        "pop",
        "remove",
        "set",
        "setdefault",
        "update",
    ]
)
_FILLERS = frozenset(["EXTENDED_ARG", "PUSH_NULL", "NOP", "PRECALL", "KW_NAMES"])


@dataclass
class Uses:
    """Of one function, with the functions that are defined inside it."""

    # Each is a variable with the attributes that are then taken of it, as in ("os", "path", "join").
    globals: set[tuple[str, ...]] = field(default_factory=set)
    closure: set[tuple[str, ...]] = field(default_factory=set)
    imports: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)  # a module, and what is taken
    variables: set[str | None] = field(default_factory=set)  # of the environment; None stands for any
    # Names that stand where a set's order cannot matter, as after `in`. An attribute's starts with a dot.
    tested: set[str] = field(default_factory=lambda: {TESTED_CONSTANT})
    read: set[str] = field(default_factory=set)  # names that are read in any other way
    sets: list[tuple[str, frozenset[object]]] = field(default_factory=list)  # constants, each with a name
    may_keep_state: bool = False  # It may change something that outlives its call.
    builds_sets: bool = False  # other than from a constant
    words: set[str] = field(default_factory=set)  # all the names and string constants


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested(constant)


def length(code: CodeType) -> int:
    """In instructions. From Python 3.11 they are padded with zeros."""
    return sum(len(each.co_code[::2].replace(b"\0", b"")) for each in nested(code))


def digest(code: CodeType) -> str:
    """Comments, line numbers and the file's name do not count. The journal stores these."""
    return hashlib.sha256(repr(_without_places(code)).encode(errors="replace")).hexdigest()[:16]


def _without_places(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [_without_places(constant) for constant in value.co_consts]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def uses(code: CodeType) -> Uses:
    found = Uses()
    for each in nested(code):
        found.words.update(each.co_names, (value for value in each.co_consts if type(value) is str))
        steps = [step for step in dis.get_instructions(each) if step.opname not in _FILLERS]
        for index, step in enumerate(steps[:-1]):  # The last one only returns or raises.
            if step.opname in _GLOBAL:
                found.globals.add(_with_attributes(steps, index))
            elif step.opname in _CLOSURE:
                found.closure.add(_with_attributes(steps, index))
            elif step.opname == "IMPORT_NAME":
                level, taken = steps[index - 2].argval, steps[index - 1].argval
                found.imports.append(("." * level + step.argval, taken or ()))
            elif step.opname == "BUILD_SET":
                found.builds_sets |= type(steps[index + 1].argval) is not frozenset
            if not found.may_keep_state and each.co_name not in ("__init__", "__post_init__"):
                found.may_keep_state = _may_keep_state(code, steps[max(0, index - 2) : index], step)
            if "LOAD_" in step.opname or step.opname == "IMPORT_FROM":
                _note_read(found, steps[max(0, index - 2) : index], step, steps[index + 1 : index + 5])
    found.builds_sets |= not found.globals.isdisjoint([("set",), ("frozenset",)])
    return found


def _may_keep_state(function: CodeType, before: Steps, step: dis.Instruction) -> bool:
    """Changes that are not ``row["name"] = value``, or a method of a local variable such as `out.append`."""
    arguments = function.co_varnames[: function.co_argcount + function.co_kwonlyargcount]
    besides_row = arguments[2:] if arguments[:1] == ("self",) else arguments[1:]
    if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
        is_local = "LOAD_FAST" in before[0].opname and _last_name(before[0]) not in besides_row
        return not (is_local and _is_string(before[1]))
    if step.opname.startswith("STORE_FAST") and before and _is_in_place(before[-1]):  # as in `words += more`
        return (step.argval[0] if type(step.argval) is tuple else step.argval) in besides_row
    if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval.partition("_")[0] in _MUTATORS:
        return "LOAD_FAST" not in before[-1].opname or _last_name(before[-1]) in arguments
    is_outer = step.opname == "STORE_DEREF" and step.argval in function.co_freevars
    return is_outer or step.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_SLICE")


def _last_name(step: dis.Instruction) -> object:
    """From Python 3.13 one instruction can name two local variables."""
    return step.argval[-1] if type(step.argval) is tuple else step.argval


def _is_in_place(step: dis.Instruction) -> bool:
    return step.opname.startswith("INPLACE_") or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))


def _with_attributes(steps: Steps, index: int) -> tuple[str, ...]:
    end = index + 1
    while steps[end - 1].opname.startswith("LOAD_") and steps[end].opname in _ATTRIBUTE:
        end += 1
    return tuple(step.argval for step in steps[index:end])


def _note_read(found: Uses, before: Steps, step: dis.Instruction, following: Steps) -> None:
    is_attribute = step.opname in _ATTRIBUTE
    left = before[0 if is_attribute else -1] if before else step  # what stands before `name` or `owner.name`
    is_after_in = following[0].opname == "CONTAINS_OP" or (
        following[0].opname == "COMPARE_OP" and following[0].argval in ("in", "not in")  # in Python 3.8
    )
    if step.opname == "LOAD_CONST":
        if type(step.argval) is frozenset:
            found.sets.append((TESTED_CONSTANT if is_after_in else _stored_as(following), step.argval))
        return
    # From Python 3.13 one instruction can load two local variables.
    *others, name = step.argval if type(step.argval) is tuple else (step.argval,)
    if type(name) is not str:
        return
    found.read.update(others)
    is_tested = is_after_in or (not others and _ignores_order(left, following[0]))
    (found.tested if is_tested else found.read).add(f".{name}" if is_attribute else name)
    if name in ENVIRONMENT and is_after_in:  # as in `"NAME" in os.environ`
        found.variables.add(left.argval if _is_string(left) else None)
    elif name in ENVIRONMENT:
        found.variables.add(None if name == "expandvars" else _variable_named_in(following))


def _ignores_order(left: dis.Instruction, right: dis.Instruction) -> bool:
    if right.opname in _ATTRIBUTE:
        return right.argval in ("isdisjoint", "issubset", "issuperset")
    is_only_argument = right.opname.startswith("CALL") and right.arg == 1
    return is_only_argument and left.opname == "LOAD_GLOBAL" and left.argval in ("len", "sorted")


def _stored_as(steps: Steps) -> str:
    """The variable of ``name = {"a", "b", "c"}``, whose members are one constant from Python 3.9."""
    is_stored = steps[0].opname == "SET_UPDATE" and steps[1].opname in ("STORE_FAST", "STORE_DEREF")
    return steps[1].argval if is_stored else ""


def _is_string(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and type(step.argval) is str


def _variable_named_in(steps: Steps) -> str | None:
    """The NAME of ``["NAME"]``, ``("NAME")`` or ``.get("NAME", default)``, and None for anything else."""
    if steps[0].opname in _ATTRIBUTE and steps[0].argval in ("get", "setdefault"):
        steps = steps[1:]
    if len(steps) < 2 or not _is_string(steps[0]):
        return None
    has_default = steps[1].opname.startswith("LOAD_") and steps[1].opname not in _ATTRIBUTE
    use = steps[2] if has_default else steps[1]
    is_call = use.opname.startswith("CALL") and use.arg == (2 if has_default else 1)
    is_subscript = not has_default and (use.opname.endswith("_SUBSCR") or use.argrepr == "[]")
    return steps[0].argval if is_call or is_subscript else None
