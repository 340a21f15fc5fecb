"""What a row can do and be gated on, tried with made-up fixes on a made-up library."""

import textwrap

import pytest

LIBRARY = {
    "dep/__init__.py": "__version__ = '21.0'",
    "datasets/__init__.py": "__version__ = '2.0'\nfrom datasets import core\nfrom datasets.core import work",
    "datasets/core.py": """
        import dep
        def work(x):
            return x
        def lazily():
            from dep import Gone
            return Gone
        """,
    "other.py": "import dep\nsees = hasattr(dep, 'Gone')",
    "made/steps.py": """
        import contextlib
        GONE = int
        def a(call):
            call.set("x", call.get("x") + "a")
            return call()
        def b(call):
            call.set("x", call.get("x") + "b")
            return call()
        @contextlib.contextmanager
        def c(call):
            call.set("x", call.get("x") + "c")
            yield
        def d(stock):
            return lambda x: stock(x + "d")
        """,
}

SCRIPT = """
import sys
sys.path.insert(0, {folder!r})
import hfpatch
from hfpatch._engine.rows import *
from hfpatch._table import TABLE

hfpatch.deactivate()
{before}
hfpatch.__path__.append({folder!r})
TABLE.fixes[:] = [{rows}]
TABLE.patches.clear()
TABLE.patches.update({{name: Patch(name, "a fault") for name in sorted(fix.patch for fix in TABLE.fixes)}})
hfpatch._WATCHED = ("datasets", "datasets.core")
hfpatch.activate()
import datasets
show = lambda: [print(r.name, r.state, r.reason, r.replaces) for r in hfpatch.status()]
"""

WORK = "datasets.core:work(x)"
HOW = {"a": "WRAPS", "b": "WRAPS", "c": "ENTERS", "d": "DECORATES"}


def row(patch, *steps, gates=""):
    return f"Fix({patch!r}, Kind.CURE, 'made.steps', [{', '.join(steps)}], {gates})"


def step(name, attribute=WORK):
    return f"Step({attribute!r}, {name!r}, How.{HOW.get(name, 'WRAPS')})"


def run(jobs, rows, then, before="", core="", env=None):
    files = {name: textwrap.dedent(text) for name, text in LIBRARY.items()}
    files["datasets/core.py"] += core
    for name, text in files.items():
        (jobs.folder / name).parent.mkdir(exist_ok=True)
        (jobs.folder / name).write_text(text)
    script = SCRIPT.format(folder=str(jobs.folder), before=before, rows=", ".join(rows))
    return jobs.start(script + textwrap.dedent(then), env=env).wait(check=False).output


@pytest.mark.parametrize("order", ["ab", "ba", "a", "cab", "acb", "cd", "bad"])
def test_steps_run_in_the_order_of_their_rows_and_are_undone(jobs, order):
    then = "show(); held = datasets.work; print(held('')); hfpatch.deactivate(); print(repr(held('')))"
    shown = "".join(f"{name} applied a fault ('datasets.core.work',)\n" for name in sorted(order))
    assert run(jobs, [row(name, step(name)) for name in order], then) == f"{shown}{order}\n''\n"


@pytest.mark.parametrize(("disabled", "effect"), [("none", "ab"), ("x", "ba"), ("x,y", "b")])
def test_a_step_that_two_patches_name_runs_once_if_either_is_applied(jobs, disabled, effect):
    rows = [row("x", step("a")), row("b", step("b")), row("y", step("a"))]
    assert run(jobs, rows, "print(datasets.work(''))", env={"HFPATCH_DISABLE": disabled}) == f"{effect}\n"


def test_a_second_stub_on_one_function_fails_the_second_patch(jobs):
    rows = [row("a", step("a")), row("b", step("b", "datasets:work(x)"))]
    output = run(jobs, rows, "show(); print(datasets.work(''))")
    assert "b failed TypeError: datasets.work has a stub already" in output and output.endswith("\na\n")


def test_a_patch_with_a_step_that_cannot_be_loaded_runs_none_and_takes_its_values_back(jobs):
    broken = row("a", step("a"), step("gone", "datasets.core:lazily"), "Step('dep:VALUE', 'GONE', How.SETS)")
    then = "import dep; print(dep.VALUE.__name__, datasets.work(''), hasattr(dep, 'VALUE')); show()"
    output = run(jobs, [broken, row("b", step("b"))], then)
    assert output.count("a could not be loaded") == 1 and "\nint b False\na failed AttributeError" in output
    strict = run(jobs, [broken], "print('imported')", env={"HFPATCH_STRICT": "1"})
    assert "a could not be applied" in strict and "imported\n" not in strict


SUPPLY = row(
    "a",
    "Step('dep:Gone', 'GONE', How.SUPPLIES)",
    gates="target=DATASETS._replace(module='datasets.core', early=True)",
)


def test_an_early_patch_supplies_a_dropped_name_to_its_target_alone_and_is_undone(jobs):
    core = "class Uses(dep.Gone): pass"
    assert "has no attribute 'Gone'" in run(jobs, [], "", core=core)
    then = """
        import dep, other
        print(datasets.core.Uses(3), datasets.core.lazily().__name__, other.sees, hasattr(dep, "Gone"))
        show()
        hfpatch.deactivate()
        print("__getattr__" in vars(dep))
        datasets.core.lazily()
        """
    output = run(jobs, [SUPPLY], then, core=core)
    assert output.startswith("3 int False False\na applied a fault ('dep.Gone',)\nFalse\n")
    assert "cannot import name 'Gone'" in output


def test_an_early_patch_that_comes_too_late_says_so(jobs):
    assert run(jobs, [SUPPLY], "show()", before="import datasets").partition("] ")[2] == (
        "hfpatch: a came too late to help. Import hfpatch before datasets.\n"
        "a skipped datasets.core was imported before hfpatch ()\n"
    )


@pytest.mark.parametrize(
    ("gates", "state"),
    [
        ("needs=[Needs('dep', '21'), Needs('python', '3.8'), Needs('wrapt')], probe=lambda: None", "applied"),
        ("needs=[Needs('dep', '22')]", "skipped not needed with dep 21.0"),
        ("needs=[Needs('dep', before='21')]", "skipped not needed with dep 21.0"),
        ("needs=[Needs('no-such-library')]", "skipped no-such-library is not installed"),
        ("needs=[Needs('python', '4')]", "skipped not needed with python 3."),
        ("probe=lambda: 'nothing is broken'", "skipped nothing is broken"),
        ("releases=('2.0.1', None)", "skipped not needed with datasets 2.0"),
        ("faults=[Fault('f', 'crash', ('1', '2.0.0'), '')]", "skipped not needed with datasets 2.0"),
        ("faults=[Fault('f', 'crash', ('3', None), ''), Fault('g', 'hang', ('2', '2.1'), '')]", "applied"),
    ],
)
def test_a_fix_is_loaded_only_if_its_gates_pass(jobs, gates, state):
    output = run(jobs, [row("a", gates=gates)], "show(); print('hfpatch.made.steps' in sys.modules)")
    assert output.startswith(f"a {state}") and output.endswith(f"{state == 'applied'}\n")
