"""Whether a function's rows follow from its snapshot alone, and are all that it leaves behind.

Stock's hash sees no file, clock or draw, and a cache hit fills no vocabulary. A job that needs those is
right on stock only while its fingerprint keeps changing, so that fingerprint must not be steadied.
"""

from __future__ import annotations

from hfpatch._mechanisms.snapshots.walk import Snapshot

# The libraries that only compute, apart from what the words below name. `os`, `pathlib`, `random`, `time`,
# pandas, pyarrow and torch are among those that do more.
_COMPUTING = frozenset(
    [
        *("abc", "argparse", "builtins", "collections", "copy", "dataclasses", "decimal", "enum"),
        *("functools", "hashlib", "html", "itertools", "json", "logging", "math", "operator", "re"),
        *("reprlib", "string", "textwrap", "thread", "types", "typing", "unicodedata", "warnings"),
        *("datasets", "hfpatch", "numpy", "regex"),
    ]
)
_OTHER_SOURCES = frozenset(["open", "input", "random", "shuffle", "memmap", "fromfile", "genfromtxt"])
# What the names of the other ways to a file start with.
_WAYS_TO_FILES = ("load", "read", "from_", "save", "dump", "write", "tofile")


def is_pure(found: Snapshot) -> bool:
    return (
        found.problem is None
        and not found.may_keep_state
        and _COMPUTING.issuperset(name.lstrip("_") for name in found.libraries)
        and found.words.isdisjoint(_OTHER_SOURCES)
        and not any(word.startswith(_WAYS_TO_FILES) for word in found.words - {"loads", "dumps"})
    )
