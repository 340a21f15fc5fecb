"""A stream with a `skip` is divided like any other.

From 2.21, stock gives the whole of it to every rank and worker if the `skip` came after the split. Before, it
cannot divide it at all. The counts are the newest release's: a `skip` after the split is each reader's own,
and one before it is shared out.
"""

from __future__ import annotations

from hfpatch import _decisions
from hfpatch._engine.call import Call
from hfpatch._fixes import nodes

_CHANGE = "each reader has its own shards, where stock gives all rows to each"


def look(call: Call) -> None:
    if not call.args[0].split_when_sharding:
        _decisions.foresee("stream-split", "split", _CHANGE, "a stream with a skip", is_certain=False)


def share(call: Call) -> object:
    node = call.args[0]
    if node.split_when_sharding:
        return call()
    what = "it divided a stream that skips rows"
    _decisions.corrected("stream-split", what, "split", _CHANGE, _decisions.STREAM, "a stream with a skip")
    return nodes.with_children(node, lambda child: child.shard_data_sources(*call.args[1:], **call.kwargs))


def early_share(call: Call) -> object:
    node, worker_id, num_workers = map(call.get, ("self", "worker_id", "num_workers"))
    count = len(range(worker_id, node.n, num_workers))
    return type(node)(node.ex_iterable.shard_data_sources(worker_id, num_workers), count)
