"""Warns if ``to_json(lines=False)`` writes several documents to one file, which is then not JSON.

Stock writes one for each batch, and from 3.2 refuses to. A job may read them one by one, so the file stays.
"""

from __future__ import annotations

from hfpatch._engine.call import Call
from hfpatch._log import warn_once


def write(call: Call) -> object:
    writer = call.args[0]
    if not call.get("lines") and len(writer.dataset) > writer.batch_size:
        warn_once(
            f"to_json writes a document for every {writer.batch_size} rows, so this file is not valid JSON. "
            "Pass lines=True, or a batch_size that holds all rows."
        )
    return call()
