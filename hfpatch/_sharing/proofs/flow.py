"""Follows values through the code of one function, on a stack that holds all that each place may hold.

A variable holds whatever is stored in it anywhere. The function is read again whenever one that it has
used gets a new value. A place below the bottom of the stack is unknown, as it is in an exception's handler.
"""

from __future__ import annotations

import builtins
import importlib.util
import itertools
import sys
from types import CodeType

from hfpatch._sharing.proofs import bytecode, listed, objects
from hfpatch._sharing.proofs.calls import SET_COMPREHENSION, Arguments, Body, Calls, union
from hfpatch._sharing.proofs.objects import MISSING
from hfpatch._sharing.proofs.reach import ADDRESSED, NEW_SET, UNKNOWN, VIEW, Ref, Slot, is_set, shows_address

_NULL = (Ref(MISSING, "NULL"),)  # Python keeps this beside a function that is called without `self`.
_UNKNOWN = (UNKNOWN,)
_STEP_COST = 3


def read(body: Body, calls: Calls) -> None:
    body.loaded.clear()
    pending = [[body.function.__code__]]
    while pending:
        scopes = pending.pop()
        _Frame(body, scopes, calls).run()
        pending += [[code, *scopes] for code in bytecode.nested(scopes[0])]


class _Frame:
    """Each public method but `run` is one kind of `bytecode.Step`."""

    def __init__(self, body: Body, scopes: list[CodeType], calls: Calls) -> None:
        """`scopes` has the code that is read, and then the code that it is defined in, if any."""
        self._body = body
        self._scopes = scopes
        self._code = scopes[0]
        self._calls = calls
        self._reach = calls.reach
        self._evidence = calls.evidence
        self._steps = bytecode.steps(self._code)
        self._index = 0
        self._stack: list[Slot] = []
        self._is_reachable = True  # from the step before
        self._arriving: dict[int, list[Slot]] = {}  # the stack at each step that a branch leads to
        module = body.function.__globals__.get("__name__")
        self._prefix = "" if module in ("__main__", "__mp_main__") else f"{module}."

    def run(self) -> None:
        self._evidence.spend(self._body.name, _STEP_COST * len(self._steps))
        self._evidence.names.update(self._code.co_names)
        if len(self._scopes) > 1:  # Whatever an inner function is given has escaped.
            for name in bytecode.parameters(self._code):
                self._calls.store(self._body, (id(self._code), name), _UNKNOWN)
        targets = {step.argument for step in self._steps if step.name == "branch"}
        for index, step in enumerate(self._steps):
            self._index = index
            if self._index in targets:
                if self._is_reachable:
                    self._arrive(self._index)
                self._stack = list(self._arriving.setdefault(self._index, []))
            self._is_reachable = True
            getattr(self, step.name)(step.argument)

    # The stack

    def _pop(self, count: int) -> list[Slot]:
        kept = max(0, len(self._stack) - count)
        popped = [_UNKNOWN] * (count - len(self._stack)) + self._stack[kept:]
        del self._stack[kept:]
        return popped

    def _arrive(self, target: int) -> None:
        ours = self._stack
        theirs = self._arriving.get(target, self._stack)
        pairs = itertools.zip_longest(reversed(ours), reversed(theirs), fillvalue=_UNKNOWN)
        self._arriving[target] = [union(*pair) for pair in pairs][::-1]

    def branch(self, target: int) -> None:
        if target > self._index:
            return self._arrive(target)
        known = union(*self._arriving[target])  # That code has been read, so what is new to it escapes.
        self._reach.escape(ref for ref in union(*self._stack) if ref not in known)

    def stop(self, _: None) -> None:
        self._stack = []
        self._is_reachable = False

    def forget(self, _: None) -> None:
        self.consume((len(self._stack), 0))

    def consume(self, counts: tuple[int, int]) -> None:
        self._reach.escape(union(*self._pop(counts[0])))
        self._stack += [_UNKNOWN] * counts[1]

    def drop(self, _: None) -> None:
        self._pop(1)

    def copy(self, depth: int) -> None:
        popped = self._pop(depth)
        self._stack += [*popped, popped[0]]

    def swap(self, depth: int) -> None:
        popped = self._pop(depth)
        popped[0], popped[-1] = popped[-1], popped[0]
        self._stack += popped

    def unknown(self, _: None) -> None:
        self._stack.append(_UNKNOWN)

    def nothing(self, _: None) -> None:
        self._stack.append(())

    def null(self, _: None) -> None:
        self._stack.append(_NULL)

    def refuse(self, what: str) -> None:
        self._evidence.refuse(f"{self._body.name} {what}")
        self.forget(None)

    # Variables

    def constant(self, value: object) -> None:
        if type(value) is CodeType:
            ref = SET_COMPREHENSION if value.co_name == "<setcomp>" else ADDRESSED
        elif type(value) is frozenset:
            ref = self._reach.read(self._code, self._index, value, f"a set in {self._body.name}")
        else:
            ref = self._reach.string(value) if type(value) is str else UNKNOWN
        self._stack.append((ref,))

    def _variable(self, name: str) -> tuple[int, str] | None:
        """None for a variable of the function's closure."""
        return next(((id(code), name) for code in self._scopes if name not in code.co_freevars), None)

    def load(self, name: str) -> None:
        if (variable := self._variable(name)) is not None:
            self._body.loaded.add(variable)
            return self._stack.append(self._body.variables.get(variable, ()))
        function = self._body.function
        value = objects.contents(function.__closure__[function.__code__.co_freevars.index(name)])
        # From Python 3.12, `super()` is given its class in this way. That class escapes with `self`.
        is_for_super = name == "__class__" and self._steps[self._index - 1] == ("load_global", "super")
        ref = UNKNOWN if is_for_super else self._reach.read(function, ("cell", name), value, name)
        self._stack.append((ref,))

    def store(self, name: str) -> None:
        if (variable := self._variable(name)) is None:
            self.load(name)
            return self.refuse(f"changes {name}")
        self._calls.store(self._body, variable, self._pop(1)[0])

    def delete(self, name: str) -> None:
        self.nothing(None)
        self.store(name)

    def load_global(self, name: str) -> None:
        namespace = self._body.function.__globals__
        label = self._prefix + name
        if not dict.__contains__(namespace, name):
            namespace = getattr(self._body.function, "__builtins__", vars(builtins))
            label = name
        value = dict.get(namespace, name, MISSING)
        if value is super and self._code.co_varnames:  # It finds `self` without an instruction.
            self.load(self._code.co_varnames[0])
            self.consume((1, 0))
        self._stack.append((self._reach.read(namespace, name, value, label),))

    def change_global(self, name: str) -> None:
        self.load_global(name)
        self.refuse(f"changes {self._prefix}{name}")

    def import_module(self, statement: tuple[str, int, object]) -> None:
        name, level, taken = statement
        self._pop(2)
        name = importlib.util.resolve_name(
            "." * level + name, self._body.function.__globals__.get("__package__")
        )
        if name not in sys.modules:
            return self.refuse(f"imports {name} as it runs")
        name = name if taken else name.partition(".")[0]
        self._stack.append((self._reach.read(sys.modules, name, sys.modules[name], name),))

    # Uses

    def attribute(self, name: str) -> None:
        if name == "out" and not self._only_decides_on_a_log_line():
            self._evidence.words.add("out")
        self._stack.append(self._calls.attribute(self._body, self._pop(1)[0], name))

    def _only_decides_on_a_log_line(self) -> bool:
        """``if "…" in captured.out: logger.warning("…")``, as the examples of transformers have it."""
        following = list(enumerate(self._steps))[self._index + 1 : self._index + 14]
        kept = [
            (index, step) for index, step in following if step.name not in ("test_truth", "unknown", "null")
        ]
        names = [step.name.replace("_global", "") for _, step in kept[:7]]
        if names != ["contains", "branch", "load", "attribute", "constant", "call", "drop"]:
            return False
        return kept[3][1].argument in listed.LOGGING.split() and kept[1][1].argument == kept[6][0] + 1

    def change(self, attribute: str | None) -> None:
        """An attribute or an item is set or deleted. Whatever lies below on the stack escapes."""
        for ref in self._pop(1)[0]:
            if ref.number >= 0:
                self._reach.escape([ref])
                self._evidence.refuse(f"it changes {ref.name}" + (f".{attribute}" if attribute else ""))
            elif attribute and self._code.co_name not in ("__init__", "__post_init__"):
                self._evidence.stored.setdefault(attribute, self._body.name)
        self.forget(None)

    def subscript(self, _: None) -> None:
        self._stack.append(self._calls.subscript(*self._pop(2)))

    def test_truth(self, _: None) -> None:
        self._reach.test_truth(self._pop(1)[0])

    def take_members(self, _: None) -> None:
        self._reach.test_members(self._pop(1)[0])

    def compare(self, _: None) -> None:
        self._reach.test_members(union(*self._pop(2)))
        self.unknown(None)

    contains = compare

    def operate(self, symbol: str) -> None:
        refs = union(*self._pop(2))
        if symbol == "%":
            return self._stack.append(self._calls.format(refs))
        if symbol in ("|", "^") and UNKNOWN in refs:
            self._evidence.words.add("union")
        if symbol not in ("&", "|", "^", "-"):
            self._reach.escape(refs)
            return self.unknown(None)
        self._reach.test_members(refs)
        self._stack.append(
            (NEW_SET, UNKNOWN) if any(is_set(ref) or ref is VIEW for ref in refs) else _UNKNOWN
        )

    def format(self, count: int) -> None:
        self._stack.append(self._calls.format(union(*self._pop(count))))

    def make_set(self, count: int) -> None:
        self._reach.escape(union(*self._pop(count)))
        self._stack.append(_UNKNOWN if self._code.co_name == "<setcomp>" else (NEW_SET,))

    def make_tuple(self, count: int) -> None:
        refs = union(*self._pop(count))
        callee = [slot for slot in self._stack[-3:-1] if slot != _NULL][-1:]
        is_checked = callee and all(ref.value is isinstance or ref.value is issubclass for ref in callee[0])
        if is_checked and self._steps[self._index + 1] == bytecode.CALL_WITH_TWO:
            return self._stack.append(refs)
        self._reach.escape(refs)
        has_address = any(ref is ADDRESSED or (ref.number >= 0 and shows_address(ref.value)) for ref in refs)
        self._stack.append((ADDRESSED if has_address else UNKNOWN,))

    def make_function(self, count: int) -> None:
        refs = union(*self._pop(count))
        self._reach.escape(refs)
        self._stack.append((SET_COMPREHENSION if SET_COMPREHENSION in refs else ADDRESSED,))

    def call(self, shape: tuple[int, tuple[str, ...]]) -> None:
        count, names = shape
        callee, *slots = (slot for slot in self._pop(count) if slot != _NULL)
        split = len(slots) - len(names)
        given = Arguments(slots[:split], dict(zip(names, slots[split:])))
        self._stack.append(self._calls.call(self._body, callee, given))

    def call_unpacked(self, count: int) -> None:
        callee, *slots = (slot for slot in self._pop(count) if slot != _NULL)
        self._reach.escape(union(*slots))
        self._stack.append(self._calls.call(self._body, callee, Arguments(has_more=True)))

    def give_back(self, _: None) -> None:
        if len(self._scopes) > 1:
            return self.consume((1, 0))
        self._calls.give_back(self._body, self._pop(1)[0])
