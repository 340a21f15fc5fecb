"""disk-space: a mount that reports no size is not taken for full.

Some FUSE and network mounts answer `statvfs` with zeros, and a build stops with "Not enough disk space".
See https://github.com/huggingface/datasets/issues/1785
"""

import os
import shutil

from hfpatch import _decisions
from hfpatch._engine.call import Call


def has_space(call: Call) -> bool:
    if call():
        return True
    if has_no_size := shutil.disk_usage(os.path.abspath(call.get("directory", "."))).total == 0:
        _decisions.fired("disk-space", "it went on where the mount reports no size")
    return has_no_size
