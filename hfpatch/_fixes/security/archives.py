"""Extraction writes only inside its output folder, and leaves no link that leads out of it.

Stock does not check a tar's members before 2.6, and its checks can be passed in every release since.
Before 5.0.1 it also extracts through a link that someone has put at the output path.
Python's `zipfile` makes no links and drops `..` from names, so a zip needs nothing.
See https://github.com/huggingface/datasets/pull/5016 and https://github.com/huggingface/datasets/pull/8303
"""

from __future__ import annotations

import os
import tarfile
from typing import Iterable

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes.security import archive_members, origins


def open_tar(call: Call) -> object:
    archive = call()
    name = os.fspath(call.args[0])
    allowed = archive_members.of_tar if origins.is_guarded(name) else archive_members.of_local_tar
    extract_all = archive.extractall

    def extract_inside(path: str, members: Iterable[tarfile.TarInfo] = archive) -> None:
        extract_all(path, allowed(members, name, os.fspath(path)))

    archive.extractall = extract_inside
    return archive


def extract_rar(call: Call) -> object:
    return archive_members.extract_checked(call, "rarfile")


def extract_7z(call: Call) -> object:
    return archive_members.extract_checked(call, "py7zr")


def clear_output(call: Call) -> object:
    if os.path.islink(call.args[0]):
        _decisions.fired("safe-files", "it removed a link from the place of an extraction")
        os.unlink(call.args[0])
    return call()
