"""A job's own module with a large global, for the `holding` case."""

import gc

import numpy

HELD = None


class Node:
    def __init__(self, depth):
        self.children = {digit: Node(depth - 1) for digit in range(10)} if depth else {}


def make(what, folder):
    global HELD
    if what == "trie":
        HELD = Node(6)
    else:
        HELD = numpy.memmap(f"{folder}/table", dtype="uint8", mode="w+", shape=400 * 10**6)
    gc.collect()


def look_up(row):
    return {"found": HELD is not None}
