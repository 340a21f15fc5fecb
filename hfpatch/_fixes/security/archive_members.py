"""The rule for the members of a guarded archive: none is written through a link, and every link stays inside.

A local tar has the looser rule of the newest release: no member leads outside as it is extracted.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import tarfile
from typing import Iterable, Iterator

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes.security import origins
from hfpatch._log import log

# Where the system refuses a link, `tarfile` extracts the member that it points to instead, unchecked.
_LONGEST_LINK = 1023


def of_tar(members: Iterable[tarfile.TarInfo], archive: str, folder: str) -> Iterator[tarfile.TarInfo]:
    """The members that may be extracted. Each is judged once the members before it are on disk."""
    has_links = False
    refused = set()
    leads_through_link = functools.lru_cache(None)(functools.partial(_meets_link, folder))
    for member in members:
        if not origins.stays_inside(member.name, 0):
            reason = "its name leads outside the folder"
        elif has_links and (
            leads_through_link(os.path.dirname(member.name.rstrip("/")))
            or os.path.islink(os.path.join(folder, os.path.normpath(member.name)))
        ):
            reason = "it would be written through a link"
        elif member.isdev():
            reason = "it is a device or a pipe"
        elif member.issym() and not _points_inside(folder, member.name, member.linkname):
            reason = f"it links to {member.linkname[:200]!r}, which may be outside the folder"
        elif member.islnk() and (
            os.path.normpath(member.linkname) in refused or not _is_file_inside(folder, member.linkname)
        ):
            reason = f"it links to {member.linkname[:200]!r}, which is no file of the archive"
        else:
            if member.issym():
                has_links = True
                leads_through_link.cache_clear()
            yield member
            continue
        refused.add(os.path.normpath(member.name))
        _say_left_out(member.name, archive, reason)


def of_local_tar(members: Iterable[tarfile.TarInfo], archive: str, folder: str) -> Iterator[tarfile.TarInfo]:
    top = os.path.realpath(folder)
    has_links = False
    for member in members:
        has_links = has_links or member.issym()
        names = [member.name]
        if member.issym() or member.islnk():
            names.append(
                os.path.join(os.path.dirname(member.name) if member.issym() else "", member.linkname)
            )
        locate = os.path.realpath if has_links else os.path.normpath  # which reads no disk
        is_inside = all(origins.is_under(locate(os.path.join(top, name)), top) for name in names)
        # For a hard link to what is not on disk, `tarfile` extracts that member instead, unchecked.
        is_dangling = member.islnk() and not os.path.lexists(os.path.join(top, member.linkname))
        if is_inside and origins.stays_inside(member.name, 0) and not is_dangling:
            yield member
        else:
            _say_left_out(member.name, archive, "it leads outside the folder")


def extract_checked(call: Call, library: str) -> object:
    """For rar and 7z, whose libraries extract everything at once and list no targets of links."""
    archive = os.fspath(call.get("input_path"))
    folder = os.fspath(call.get("output_path"))
    if not origins.is_guarded(archive) or importlib.util.find_spec(library) is None:
        return call()
    listed = _listing(archive, library)
    links = {os.path.normpath(name) for name, is_link in listed if is_link}
    seen = set()
    for name, _ in listed:
        *folders, path = origins.steps(name.rstrip("/"))
        if not origins.stays_inside(name, 0):
            raise origins.refusal(archive, f"its member {name!r} leads outside the folder")
        if links.intersection(folders) or (path in links and path in seen):
            raise origins.refusal(archive, f"its member {name!r} would be written through a link")
        seen.add(path)
    try:
        return call()
    finally:
        for link in links:
            place = os.path.join(folder, link)
            if os.path.islink(place) and not _points_inside(folder, link, target := os.readlink(place)):
                os.unlink(place)
                _say_left_out(link, archive, f"it links to {target!r}, which may be outside the folder")


def _listing(archive: str, library: str) -> list[tuple[str, bool]]:
    """Each member's name, and whether it is a link."""
    module = importlib.import_module(library)
    if library == "rarfile":
        with module.RarFile(archive) as rar:
            return [(member.filename, member.is_symlink()) for member in rar.infolist()]
    with module.SevenZipFile(archive) as seven:
        return [(member.filename, member.is_symlink) for member in seven.files]


def _meets_link(folder: str, name: str) -> bool:
    return any(os.path.islink(os.path.join(folder, step)) for step in origins.steps(name) if step != ".")


def _points_inside(folder: str, name: str, target: str) -> bool:
    """Whether a link's target stays inside.

    Its ".." may climb only out of real folders, so that no other link, not even a later one, can lead it out.
    """
    above = os.path.dirname(os.path.normpath(name))
    if not 0 < len(os.fsencode(target)) <= _LONGEST_LINK:
        return False
    if not origins.stays_inside(os.path.join(above, target), 0):
        return False
    way = list(origins.steps(os.path.join(above, target)))
    left = (step for step, part in zip(way, os.path.join(above, target).split("/")[1:]) if part == "..")
    own = set(origins.steps(above))  # They are made along with the link.
    return all(
        step in own or (os.path.isdir(os.path.join(folder, step)) and not _meets_link(folder, step))
        for step in left
    )


def _is_file_inside(folder: str, name: str) -> bool:
    is_plain = origins.stays_inside(name, 0) and not _meets_link(folder, name)
    return is_plain and os.path.isfile(os.path.join(folder, name))


def _say_left_out(name: str, archive: str, reason: str) -> None:
    _decisions.fired("safe-files", "it left a member of an archive out")
    log.warning("%r in %r is not extracted: %s.", name, archive, reason)
