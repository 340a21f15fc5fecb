"""Walks and copies a stream's tree of nodes, for the fixes of any part of `datasets`."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Callable, Iterator

from hfpatch._engine.call import Call

if TYPE_CHECKING:
    from hfpatch._stock import Node


def kind(node: Node) -> str:
    """The node's class in short, such as "Mapped" or "Skip".

    It is empty for a plain source, and "?" for a class of the job's own.
    """
    module = type(node).__module__
    if module != "datasets.iterable_dataset" and not module.startswith("hfpatch."):
        return "?"
    return type(node).__name__.replace("Iterable", "").replace("Examples", "")


def children(node: Node) -> list[Node]:
    if kind(node) == "?":
        return []
    return [node.ex_iterable] if hasattr(node, "ex_iterable") else list(getattr(node, "ex_iterables", ()))


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from walk(child)


def shuffles(root: Node) -> list[Node]:
    return [node for node in walk(root) if kind(node) == "BufferShuffled"]


def shards(node: Node) -> int:
    return int(node.num_shards if hasattr(node, "num_shards") else node.n_shards)


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy of `node` over its changed children. A node of the job's own stays as it is."""
    return node if kind(node) == "?" else copy_over(node, change)


def copy_over(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy of `node` over its changed children, whoever has written its class."""
    made = copy.copy(node)
    if hasattr(node, "ex_iterable"):
        made.ex_iterable = change(node.ex_iterable)
    elif hasattr(node, "ex_iterables"):
        made.ex_iterables = [change(child) for child in node.ex_iterables]
    return made


def copied(node: Node) -> Node:
    """A copy of the tree with no position.

    On 2.20 some nodes would otherwise keep theirs when a pass begins.
    """
    made = with_children(node, copied)
    if made is not node and hasattr(made, "_state_dict"):
        made._state_dict = None
    return made


def call_over(call: Call, root: Node) -> Any:
    """Run a stream's method as if `root` were its tree."""
    stream = call.args[0]
    twin = object.__new__(type(stream))
    vars(twin).update(vars(stream), _ex_iterable=root)
    call.args = (twin, *call.args[1:])
    result = call()
    vars(stream).update(vars(twin), _ex_iterable=stream._ex_iterable)  # A new pass has set the position.
    return result
