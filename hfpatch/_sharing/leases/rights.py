"""Who may use a folder of ours in a cache that several users share.

Our files get their mode from the umask and the default ACL, as stock's do. Our folders are writable by those
who may write in the folder above, and by nobody else. Those users could already put any file in its place.
"""

from __future__ import annotations

import os
import stat
import struct
from typing import Dict, Tuple

from hfpatch._faults import suppress

# An ACL as Linux gives it: a version, then each entry's tag, permissions and id. See acl(5) for the meaning.
_ACL = "system.posix_acl_access"
_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_OWNER, _USER, _OWN_GROUP, _GROUP, _MASK, _OTHERS = 1, 2, 4, 8, 16, 32
_NO_ID = 2**32 - 1
_WRITE, _ALL = 2, 7

Permissions = Dict[Tuple[int, int], int]  # by tag and id


def admit_writers(folder: str, sticky: bool = True) -> None:
    """Open a folder of ours to the writers of its parent, and take the right to write from all others.

    With `sticky`, it is sticky if its parent is.
    """
    parent = os.path.dirname(folder)
    with suppress(OSError):  # It is another user's, or the mount has no modes.
        above = os.stat(parent)
        status = os.lstat(folder)
        if not stat.S_ISDIR(status.st_mode):
            return
        mode = stat.S_IMODE(status.st_mode) & ~0o022
        mode |= above.st_mode & stat.S_ISVTX if sticky else 0
        mode |= 0o077 if above.st_mode & stat.S_IWOTH else 0
        if _needs_acl(parent, above) and _admit_by_acl(folder, mode & _ALL):
            mode |= 0o070  # the mask
        elif above.st_mode & 0o022 == stat.S_IWGRP:
            with suppress(OSError):  # We are not of that group.
                if status.st_gid != above.st_gid:
                    os.chown(folder, -1, above.st_gid)
                mode |= 0o070
        if mode != stat.S_IMODE(status.st_mode):
            os.chmod(folder, mode)


def _needs_acl(parent: str, above: os.stat_result) -> bool:
    """Whether `parent` may have a writer whom a mode and one of our groups cannot admit."""
    if above.st_mode & stat.S_IWOTH:
        return bool(_acl(parent)) or not above.st_mode & stat.S_IWGRP  # It may bar someone.
    if above.st_uid not in (0, os.geteuid()):  # Its owner need not be of its group.
        return True
    is_ours = above.st_gid in (os.getegid(), *os.getgroups())
    return bool(above.st_mode & stat.S_IWGRP and (not is_ours or _acl(parent)))


def _admit_by_acl(folder: str, of_others: int) -> bool:
    """False on a mount that has no such ACLs."""
    entries = {who: allowed & ~_WRITE for who, allowed in _permissions(folder).items()}
    above = _permissions(os.path.dirname(folder))
    for who, allowed in above.items():  # One who is barred by name stays so, whatever the groups allow.
        entries[who] = _ALL if allowed & _WRITE else entries.get(who, of_others) & ~_WRITE
    status = os.stat(folder)
    del entries[_USER, status.st_uid]
    entries[_OWN_GROUP, _NO_ID] = entries.pop((_GROUP, status.st_gid))
    entries.update({(_OWNER, _NO_ID): _ALL, (_MASK, _NO_ID): _ALL, (_OTHERS, _NO_ID): of_others})
    packed = (_ENTRY.pack(tag, allowed, number) for (tag, number), allowed in sorted(entries.items()))
    with suppress(OSError, AttributeError):
        os.setxattr(folder, _ACL, _VERSION + b"".join(packed))
        return True
    return False


def could_write_in(folder: str, writer: os.stat_result) -> bool:
    """Whether the owner of the file `writer` may add files to `folder`."""
    if writer.st_uid in (0, os.geteuid()):
        return True
    entries = _permissions(folder)
    if (_USER, writer.st_uid) in entries:
        return writer.st_uid == os.stat(folder).st_uid or bool(entries[_USER, writer.st_uid] & _WRITE)
    of_groups = [entries[_GROUP, group] for group in _groups(writer) if (_GROUP, group) in entries]
    return any(allowed & _WRITE for allowed in of_groups or [entries[_OTHERS, _NO_ID]])


def _groups(writer: os.stat_result) -> list[int]:
    import pwd

    with suppress(KeyError):  # A container knows few users by name.
        return os.getgrouplist(pwd.getpwuid(writer.st_uid).pw_name, writer.st_gid)
    return [writer.st_gid]


def _permissions(path: str) -> Permissions:
    """What each user, each group and all others may do, by the mode or the ACL."""
    status = os.stat(path)
    acl = _acl(path)
    mask = status.st_mode >> 3 & _ALL  # With an ACL, the group's bits of the mode show its mask.
    entries = {who: allowed & mask for who, allowed in acl.items() if who[0] in (_USER, _GROUP)}
    group = (_GROUP, status.st_gid)
    entries[group] = entries.get(group, 0) | acl.get((_OWN_GROUP, _NO_ID), _ALL) & mask
    entries[_USER, status.st_uid] = status.st_mode >> 6 & _ALL
    entries[_OTHERS, _NO_ID] = status.st_mode & _ALL
    return entries


def _acl(path: str) -> Permissions:
    """Empty if the mode says everything."""
    with suppress(OSError, AttributeError):  # Only Linux has `getxattr`.
        packed = os.getxattr(path, _ACL)[len(_VERSION) :]
        entries = {(tag, number): allowed for tag, allowed, number in _ENTRY.iter_unpack(packed)}
        return entries if (_MASK, _NO_ID) in entries else {}
    return {}
