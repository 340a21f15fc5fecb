"""The import rules of docs/architecture.md, checked on the source."""

import ast
import contextlib
import functools
import importlib.util
import re

from jobs import ROOT, needs

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).replace(".__init__", ""): path
    for path in (ROOT / "hfpatch").rglob("*.py")
    if path.name != "sitecustomize.py"
}
LEAVES = ("_log", "_filenames", "_launcher", "_journal", "_decisions", "_faults", "_policy", "_paths")
BASE = ("_engine", "_host", "_stock", *LEAVES)
MAY_IMPORT = {
    **dict.fromkeys(("_trigger", "_stock"), ()),
    **dict.fromkeys((*LEAVES, "_host"), LEAVES),
    "_engine": ("_trigger", "_stock", *LEAVES),
    **dict.fromkeys(("_sharing.leases", "_sharing.proofs", "_pools.workers"), ("_host", *LEAVES)),
    "_sharing": BASE,
    "_pools": ("_sharing", *BASE),
    "_caches": ("_pools", "_sharing", *BASE),
    "_neighbours": ("_pools", "_sharing", *BASE),
    "_fixes": ("_sharing", *BASE),
    "_patches": ("_fixes",),
    "_table": ("_fixes", "_patches", "_caches", "_pools", "_sharing", "_neighbours", "_engine"),
}


@functools.lru_cache(maxsize=None)
def imports(module):
    """What it imports, also inside functions, for type checkers, and by a name in a string."""
    found, pending = set(), [ast.parse(FILES[module].read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in FILES else node.module for name in names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.update(named_by(node.value))
        else:
            pending.extend(ast.iter_child_nodes(node))
    return found


def named_by(text):
    """The module that `text` names as a row does, or as `importlib` wants it."""
    name = text.partition(":")[0]
    return {
        each
        for each in (name, f"hfpatch.{name}")
        if each in FILES and each not in ("hfpatch", "hfpatch.__main__")
    }


def inside(module, *packages):
    return any(f"{module}.".startswith(f"hfpatch.{package}.") for package in packages)


def reach(module):
    found, pending = set(), [module]
    while pending:
        new = (imports(pending.pop()) & set(FILES)) - found
        found |= new
        pending.extend(new)
    return found


def test_imports_go_one_way():
    for module in FILES:
        if module in ("hfpatch", "hfpatch.__main__") or inside(module, "_commands") or not imports(module):
            continue
        layer = max((layer for layer in MAY_IMPORT if inside(module, layer)), key=len)
        for other in imports(module) & set(FILES):
            assert inside(other, layer, *MAY_IMPORT[layer]), f"{module} imports {other}"


def test_there_is_no_circle():
    assert [module for module in FILES if module in reach(module)] == []


def test_a_circle_through_a_name_in_a_string_is_seen(tmp_path, monkeypatch):
    (tmp_path / "circle.py").write_text('LATER = "_table.transforms:FIXES"')
    monkeypatch.setitem(FILES, "hfpatch._fixes.transforms.long_take", tmp_path / "circle.py")
    monkeypatch.setitem(globals(), "imports", imports.__wrapped__)
    assert "hfpatch._table.transforms" in reach("hfpatch._table.transforms")


def test_what_is_loaded_without_a_library_imports_none():
    libraries = {"datasets", "torch", "accelerate", "transformers", "tensorflow_datasets"}
    for module in FILES:
        if not inside(module, "_fixes", "_caches", "_neighbours", "_commands"):
            assert not {name.partition(".")[0] for name in imports(module)} & libraries, module


def test_a_fix_draws_on_no_other_part_of_datasets():
    for module in (module for module in FILES if inside(module, "_fixes")):
        part = ".".join(module.split(".")[1:3])
        others = {other for other in imports(module) if inside(other, "_fixes") and not inside(other, part)}
        assert others <= {"hfpatch._fixes.arrow_types", "hfpatch._fixes.nodes"}, module
    assert not [module for module in reach("hfpatch._pools.pool") if inside(module, "_sharing.leases")]


def test_one_module_names_the_files_that_hfpatch_writes():
    def names_a_file(path):
        strings = (
            node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
        )
        return any(re.match(r"\.?hfpatch-$|\.hfpatch-|\w*hfpatch\.pth", str(text)) for text in strings)

    assert [module for module, path in FILES.items() if names_a_file(path)] == ["hfpatch._filenames"]


@needs("datasets", 2, 14)
def test_code_that_is_loaded_late_binds_no_name_that_a_job_may_have_mocked():
    of_the_language = ("__future__", "contextlib", "contextvars", "dataclasses", "types", "typing", "hfpatch")
    for module in FILES:
        if inside(module, "_fixes", "_caches", "_pools", "_sharing", "_host", "_neighbours"):
            for node in ast.parse(FILES[module].read_text()).body:
                if isinstance(node, ast.ImportFrom) and not node.module.startswith(of_the_language):
                    for name in (f"{node.module}.{alias.name}" for alias in node.names):
                        assert is_module(name), f"{module} imports {name}"


def is_module(name):
    with contextlib.suppress(ModuleNotFoundError):  # Its parent is no package.
        return importlib.util.find_spec(name) is not None
    return False
