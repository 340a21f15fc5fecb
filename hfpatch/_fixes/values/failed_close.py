"""If closing a cache file fails, the job gets that error.

Stock handles it by closing the file again, which raises "I/O operation on closed file" in its place and
leaves the temporary file behind. See https://github.com/huggingface/datasets/issues/8491
"""

from __future__ import annotations

import sys

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._faults import suppress

_FAILED = "_hfpatch_failed_with"  # on a writer, the id of that error. The error itself would form a cycle.


def finalize(call: Call) -> object:
    writer, handled = call.args[0], sys.exc_info()[1]
    if handled is not None and vars(writer).get(_FAILED) == id(handled):
        _decisions.fired("failed-calls", "it kept the first error of closing a file")
        with suppress(OSError, ValueError):
            writer.stream.close()
        return None
    try:
        return call()
    except OSError as error:
        if writer.fingerprint is not None:  # Only a transform's writer has one, and stock raises there.
            vars(writer)[_FAILED] = id(error)
        raise
