"""The interface: `prove` a function, or take what can be read of one that cannot be proven."""

from __future__ import annotations

import codecs
import decimal
import importlib
import itertools
import locale
import os
import platform
import sys
import time
import warnings
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any, Iterable, Mapping

from hfpatch._faults import raise_if_from_signal_handler, suppress
from hfpatch._sharing.proofs import flow, libraries, listed, objects, tokenizers
from hfpatch._sharing.proofs.calls import Arguments, Calls
from hfpatch._sharing.proofs.evidence import Evidence, Unproven
from hfpatch._sharing.proofs.reach import Reach

BUDGET = 100_000  # microseconds

# A part of a proof whose name starts with one of these is not a variable of the job's.
NO_VARIABLES = ("the code of ", "the version of ", "the listed ", "the settings of ", "the identity of ")

_NEWEST_PYTHON = (3, 14)
_LIBRARIES = ("numpy", "pyarrow", "regex", "tokenizers", "torch", "transformers")
_GROW_SETS = ("add", "union", "symmetric_difference")


@dataclass(frozen=True)
class Subject:
    """One call of a function on rows."""

    function: object
    keywords: Mapping[str, object]  # that it is given beside the rows
    settings: Mapping[str, object]  # other values that decide the result; each counts whole
    rows_from: Iterable[str] = ()  # the packages whose objects are in the rows
    is_copied: bool = False  # It runs in workers, which get a pickle of it.


@dataclass(frozen=True)
class Proof:
    key: str
    problem: str | None  # the first thing that was not on the list; None if the function is pure
    parts: dict[str, str | None]  # a digest of each variable that was read; None if it is unlisted
    code: dict[str, list[str]]  # digests of the functions, by name
    tokenizers: list[Any]  # those of transformers that the function may call


def prove(
    subject: Subject, budget: float = BUDGET, goes_on: bool = False, reads_whole: bool = False
) -> Proof:
    """The proof stops at the first problem.

    With `goes_on`, it reads as much of the job's own code and data as it can.
    """
    evidence = Evidence(budget, goes_on, reads_whole, packages={"builtins", *subject.rows_from})
    reach = Reach(evidence, subject.is_copied)
    try:
        if sys.version_info[:2] > _NEWEST_PYTHON or sys.implementation.name != "cpython":
            raise Unproven("the bytecode of this Python is not known")
        _follow(subject, reach)
        _check_options(evidence, reach)
        _check_attributes(evidence, reach)
        _write_surroundings(evidence, reach)
    except Unproven as reason:
        evidence.problem = evidence.problem or str(reason)
    except Exception as error:  # A library's object may refuse, or another thread be changing it.
        raise_if_from_signal_handler(error)
        evidence.problem = evidence.problem or f"what it holds cannot be read ({error!r})"
    parts: dict[str, str | None] = {name: part.hexdigest()[:16] for name, part in evidence.parts.items()}
    parts.update(dict.fromkeys(evidence.unreadable))
    return Proof(evidence.key(), evidence.problem, parts, evidence.code, evidence.tokenizers)


def names_in_code(values: Mapping[str, object]) -> set[str]:
    """The globals and attributes that are named in the job's own code, as far as a short look reaches."""
    evidence = Evidence(BUDGET / 10, goes_on=True, reads_code_only=True)
    with suppress(Exception):
        _follow(Subject(None, {}, values), Reach(evidence, is_copied=False))
    return evidence.names


def _follow(subject: Subject, reach: Reach) -> None:
    calls = Calls(reach)
    named = calls.held(subject, (), dict(subject.keywords), "the function").named
    function = reach.read(subject, "function", subject.function, "the function")
    reach.escape(calls.call(None, (function,), Arguments((), named, has_more=True)))
    for name, value in subject.settings.items():
        reach.evidence.write(name, name)
        reach.escape([reach.read(subject, ("setting", name), value, name)])
    while calls.unread or reach.escaping:
        if reach.escaping:
            reach.read_whole(ref := reach.escaping.popleft())
            if type(ref.value) is FunctionType and not listed.member(ref.value):
                calls.call(None, (ref,), Arguments(has_more=True))
        else:
            body = next(iter(calls.unread))
            del calls.unread[body]
            flow.read(body, calls)


def _check_options(evidence: Evidence, reach: Reach) -> None:
    """Some listed members are pure only without certain options."""
    words = evidence.words
    packages = evidence.packages
    if "apply_chat_template" in evidence.attributes:
        packages.add("jinja2")
        evidence.members["jinja2"] = importlib.import_module("jinja2.sandbox").ImmutableSandboxedEnvironment
        for name in libraries.added_to_templates():
            evidence.refuse(f"{name} has been added to Jinja")
        for word in sorted(words & {"strftime_now", "random", "lipsum"}):
            evidence.refuse(f"a chat template uses {word}")
        if "tools" in words:
            for name in reach.escaped_functions:
                evidence.refuse(f"a chat template may reflect on the tool {name}")
    for field in sorted(word for word in words if word.startswith("{")):
        evidence.refuse(f"a text has the field {field}…, which takes a special attribute")
    if {"split_special", tokenizers.PLAIN_TOKEN} <= words:
        evidence.refuse(f"it splits special tokens, and its tokenizer has {tokenizers.PLAIN_TOKEN}")
    if "in_order" in words and "accelerate" in packages:
        evidence.refuse("it may log in the order of the ranks, which waits for them")
    if "transformers" in packages:
        if "_tensors" in words:
            packages.update(["numpy", "torch"])
        if reach.has_met("CaptureLogger") and ("out" in words or evidence.attributes.keys() & {"io", "sh"}):
            evidence.refuse("it reads what has been logged")
    if "pyarrow" in packages:
        packages.add("numpy")
    if "datetime64" in words and "numpy" in packages:
        evidence.refuse('numpy reads the clock for the datetime64 "now"')
    if "a computed codec" in words and "tokenizers" not in packages:  # Their methods have the same names.
        evidence.refuse("it computes the name of a codec")
    for name in reach.strings():
        with suppress(LookupError, ValueError):
            if type(codecs.lookup_error(name[:100])) is not BuiltinFunctionType:
                evidence.refuse(f"it may call the handler that is registered for the errors {name!r}")


def _check_attributes(evidence: Evidence, reach: Reach) -> None:
    """No attribute that is taken of an unknown value may be unlisted in any type that it can have."""
    for package in sorted(evidence.packages & listed.GUARDED.keys()):
        for module, name, allowed in listed.GUARDED[package]:
            kind = objects.of_module(module, name)
            if isinstance(kind, type):
                evidence.guarded[kind] = allowed
    for name, where in evidence.attributes.items():
        if name in listed.SPECIAL_ATTRIBUTES:
            continue
        if name.startswith("__") and name.endswith("__"):
            evidence.refuse(f"{where} uses the attribute {name}, which is not on the list")
        for kind, allowed in evidence.guarded.items():
            is_there = objects.inherited(kind, name) is not objects.MISSING or name in _hidden(kind)
            if is_there and name not in allowed.split():
                evidence.refuse(
                    f"{where} may use {objects.class_name(kind)[1]}.{name}, which is not on the list"
                )
    for name in sorted(evidence.stored.keys() & reach.escaped_attributes):
        evidence.refuse(f"{evidence.stored[name]} may change the attribute {name} of what it holds")


def _hidden(kind: type) -> Iterable[str]:
    """The unlisted attributes of an instance, which its class does not have."""
    if tokenizers.is_wrapper(kind):
        return tokenizers.LEFT_BY_CALLS
    return listed.INSTANCE_ATTRIBUTES.get(objects.class_name(kind)[1], ())


def _process_settings(evidence: Evidence) -> list[object]:
    """The settings that decide what a listed member returns, or whether it raises."""
    context = decimal.getcontext()
    found: list[object] = [
        context.prec,
        context.rounding,
        [each.__name__ for each, on in context.traps.items() if on],
    ]
    found += [time.tzname, time.timezone, os.environ.get("TZ")]
    found += map(locale.setlocale, (locale.LC_TIME, locale.LC_NUMERIC))
    if (numpy := sys.modules.get("numpy")) and "numpy" in evidence.packages:
        found += [numpy.get_printoptions(), numpy.geterr()]
    if "regex" in evidence.packages:
        found.append(int(sys.modules["regex"].DEFAULT_VERSION))
    if "numpy" in evidence.packages or "warnings" in evidence.packages:
        found += [each for each in warnings.filters if each[0] == "error"]
    return found


def _write_surroundings(evidence: Evidence, reach: Reach) -> None:
    evidence.write("the version of Python", sys.version_info[:3], platform.machine())
    for package in sorted(evidence.packages.intersection([*_LIBRARIES, "jinja2", "xxhash"])):
        evidence.write(f"the version of {package}", package, listed.version(package))
    for name, digest in libraries.digests(evidence):
        evidence.write_digest(f"the settings of {name}", digest)
    evidence.write("the settings of the process", repr(_process_settings(evidence)))
    if registered := reach.registrations():
        evidence.write("the settings of abstract classes", registered)
    # A copy keeps which lists are one and the same, and the function may change its copy.
    places = dict(zip(reach.mutable, itertools.count()))
    if len(places) < len(reach.mutable):
        evidence.write("the identity of lists", [places[each] for each in reach.mutable])
    # The order of a set that has escaped is in the key. That of a set which is made from it follows the seed.
    can_grow = "union" in evidence.words or any(name in evidence.attributes for name in _GROW_SETS)
    if any(
        can_grow or (len(each) > 1 and any(type(member) is not int for member in each))
        for each in reach.escaped_sets
    ):
        evidence.write("the hash seed", hash("of any string"))
