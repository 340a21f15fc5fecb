"""What a patch can do and be gated on, tried with made-up patches on a made-up library."""

import textwrap

import pytest

LIBRARY = {
    "dep/__init__.py": "__version__ = '21.0'",
    "lib/__init__.py": "__version__ = '1.0'\nfrom lib import core",
    "lib/core.py": """
        import dep
        def work(x):
            return x
        def lazily():
            from dep import Gone
            return Gone
        """,
    "other.py": "import dep\nsees = hasattr(dep, 'Gone')",
}

SCRIPT = """
import sys
sys.path.insert(0, {folder!r})
{before}
import hfpatch
from hfpatch._engine.gates import Needs, Patch, Target
from hfpatch._patches.catalog import CATALOG

hfpatch.deactivate()
CATALOG.clear()
for name, target in {targets!r}.items():
    CATALOG[name] = Patch(name, "made", "a fault", (eval(target),))
hfpatch._WATCHED = ("lib", "lib.core")
hfpatch.activate()
import lib
show = lambda: [print(r.name, r.state, r.reason, r.replaces) for r in hfpatch.status()]
"""

TARGET = "Target('lib', 'lib', (1,), 1, {})"


def run(jobs, patches, then, before="", core=""):
    """`patches` has the source of each patch's target, and of its list of changes."""
    files = {name: textwrap.dedent(text) for name, text in LIBRARY.items()}
    files["lib/core.py"] += core
    for name, (_, changes) in patches.items():
        files[f"made/{name}.py"] = (
            "from hfpatch._engine.patch import *\n"
            f"CHANGES = dict.fromkeys(['lib', 'lib.core'], lambda release: {changes})"
        )
    for name, text in files.items():
        (jobs.folder / name).parent.mkdir(exist_ok=True)
        (jobs.folder / name).write_text(text)
    targets = {name: target for name, (target, _) in patches.items()}
    script = SCRIPT.format(folder=str(jobs.folder), before=before, targets=targets)
    return jobs.start(script + textwrap.dedent(then)).wait(check=False).output


def append(letter):
    return TARGET.format(""), f"[Hook('lib.core', 'work', lambda call: call() + {letter!r})]"


OWNER = """
from hfpatch._engine.patch import Hook
from hfpatch._engine.registry import is_applied
def work(call):
    return call() + "".join(name for name in "ba" if is_applied(name, "lib"))
def hooks(release):
    return [Hook("lib.core", "work", work)]
"""


@pytest.mark.parametrize(("names", "effect"), [("ab", "ba"), ("ba", "ba"), ("a", "a")])
def test_an_owner_runs_the_applied_patches_in_its_own_order_and_is_undone(jobs, names, effect):
    (jobs.folder / "owner.py").write_text(OWNER)
    patches = dict.fromkeys(names, (TARGET.format(""), "[Shared('owner', 'hooks')]"))
    then = "show(); held = lib.core.work; print(held('')); hfpatch.deactivate(); print(repr(held('')))"
    shown = "".join(f"{name} applied a fault ('lib.core.work',)\n" for name in names)
    assert run(jobs, patches, then) == f"{shown}{effect}\n''\n"


def test_a_second_hook_on_one_attribute_fails_the_second_patch(jobs):
    output = run(jobs, {name: append(name) for name in "ab"}, "show(); print(lib.core.work(''))")
    assert (
        "a applied a fault ('lib.core.work',)\nb failed TypeError: lib.core.work has another hook" in output
    )
    assert output.endswith("\na\n")


SUPPLY = ("Target('lib', 'lib.core', (1,), 1, early=True)", "[Supply('dep', 'Gone', int, 'lib')]")


def test_an_early_patch_supplies_a_dropped_name_to_its_target_alone_and_is_undone(jobs):
    core = "class Uses(dep.Gone): pass"
    assert "has no attribute 'Gone'" in run(jobs, {}, "", core=core)
    then = """
        import dep, other
        print(lib.core.Uses(3), lib.core.lazily().__name__, other.sees, hasattr(dep, "Gone"))
        show()
        hfpatch.deactivate()
        print("__getattr__" in vars(dep))
        lib.core.lazily()
        """
    output = run(jobs, {"a": SUPPLY}, then, core=core)
    assert output.startswith("3 int False False\na applied a fault ('dep.Gone',)\nFalse\n")
    assert "cannot import name 'Gone'" in output


def test_an_early_patch_that_comes_too_late_says_so(jobs):
    assert run(jobs, {"a": SUPPLY}, "show()", before="import lib").partition("] ")[2] == (
        "hfpatch: a came too late to help. Import hfpatch before lib.\n"
        "a skipped lib.core was imported before hfpatch ()\n"
    )


@pytest.mark.parametrize(
    ("gate", "state"),
    [
        ("(Needs('dep', (21,)), Needs('python', (3, 8)), Needs('wrapt')), lambda: None", "applied"),
        ("(Needs('dep', (22,)),)", "skipped not needed with dep 21.0"),
        ("(Needs('dep', before=(21,)),)", "skipped not needed with dep 21.0"),
        ("(Needs('no-such-library'),)", "skipped no-such-library is not installed"),
        ("(Needs('python', (4,)),)", "skipped not needed with python 3."),
        ("probe=lambda: 'nothing is broken'", "skipped nothing is broken"),
    ],
)
def test_a_patch_is_loaded_only_if_its_gates_pass(jobs, gate, state):
    output = run(jobs, {"a": (TARGET.format(gate), "[]")}, "show(); print('made.a' in sys.modules)")
    assert output.startswith(f"a {state}") and output.endswith(f"{state == 'applied'}\n")
