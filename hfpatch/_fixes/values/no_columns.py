"""A batch that comes back as `{}`, with all columns removed, has no rows. Stock fails if others have some.

Where every batch is `{}`, stock gives a dataset with no columns. So such batches wait while no other has
come, and are written at the end if none does. See https://github.com/huggingface/datasets/issues/6188
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call

_WHAT = "it passed over a batch with no columns"
_WAITING = "_hfpatch_empty_batches"  # on a writer, the calls that it has put off


def write_batch(call: Call) -> object:
    writer, batch = call.args[0], call.get("batch_examples")
    # The rows of a `map` without batches come this way too. A row with no columns is still a row.
    if not isinstance(batch, dict) or batch or writer.current_examples:
        return call()
    if writer.pa_writer is None:
        vars(writer).setdefault(_WAITING, []).append(call)
    elif not writer._schema.names:
        return call()
    else:
        _decisions.fired("failed-calls", _WHAT)
    return None


def finalize(call: Call) -> object:
    writer = call.args[0]
    waiting = vars(writer).pop(_WAITING, ())
    if writer.pa_writer is None and not (writer.current_examples or writer.current_rows):
        for write in waiting:
            write()
    elif waiting:
        _decisions.fired("failed-calls", _WHAT)
    return call()
