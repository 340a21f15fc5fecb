"""The import rules of docs/architecture.md, checked on the source."""

import ast
import functools
import re

from jobs import ROOT

FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).replace(".__init__", ""): path
    for path in (ROOT / "hfpatch").rglob("*.py")
    if path.name != "sitecustomize.py"
}
LEAVES = ("_log", "_filenames", "_launcher", "_journal", "_decisions", "_faults", "_policy")
MAY_IMPORT = {
    "_trigger": (),
    **dict.fromkeys(LEAVES, LEAVES),
    "_engine": ("_trigger", *LEAVES),
    "_mechanisms.host": LEAVES,
    **{
        f"_mechanisms.{name}": ("_mechanisms.host", *LEAVES)
        for name in ("workers", "leases", "ranks", "proofs")
    },
    "_patches.accelerate.main_first": ("_patches.datasets.ranks", "_engine", "_mechanisms", *LEAVES),
    "_patches.datasets.drift": ("_engine", *LEAVES),
    "_patches.datasets.backports": ("_patches.datasets.mapped_files", "_engine", *LEAVES),
    "_patches.catalog": ("_engine.gates", "_engine.patch"),
    **{
        f"_patches.{name}": ("_engine", "_mechanisms", *LEAVES)
        for name in ("datasets", "accelerate", "torch", "tfds")
    },
}


@functools.lru_cache(maxsize=None)
def imports(module):
    """What it imports, inside functions and for type checkers too."""
    found, pending = set(), [ast.parse(FILES[module].read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found.update(name if name in FILES else node.module for name in names)
        else:
            pending.extend(ast.iter_child_nodes(node))
    return found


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


def test_only_patches_and_commands_import_a_patched_library():
    libraries = {"datasets", "torch", "accelerate", "transformers", "tensorflow_datasets"}
    for module in FILES:
        if not inside(module, "_patches", "_commands"):
            assert not {name.partition(".")[0] for name in imports(module)} & libraries, module


def test_a_patch_of_datasets_draws_on_no_other_concern():
    concerns = [
        f"_patches.datasets.{path.name}" for path in (ROOT / "hfpatch/_patches/datasets").glob("[a-z]*/")
    ]
    concerns = [concern for concern in concerns if not concern.endswith(".py")]
    assert len(concerns) >= 4
    for concern in concerns:
        others = set(concerns) - {concern, "_patches.datasets.ranks"}  # Shards are offered to the ranks.
        drawn = {other for module in FILES if inside(module, concern) for other in imports(module)}
        assert not [other for other in drawn if inside(other, *others)], concern
    pool_exit = reach("hfpatch._patches.datasets.pools.pool_exit")
    assert not [module for module in pool_exit if inside(module, "_mechanisms.leases")]


def test_one_module_names_the_files_that_hfpatch_writes():
    def names_a_file(path):
        strings = (
            node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
        )
        return any(re.match(r"\.?hfpatch-$|\.hfpatch-|\w*hfpatch\.pth", str(text)) for text in strings)

    assert [module for module, path in FILES.items() if names_a_file(path)] == ["hfpatch._filenames"]
