"""stream-shuffle: a shuffled stream resumes exactly, and the shuffles that stock skips happen.

It is opt-in, since those shuffles change the order of the rows, and a resume reads some rows again.
See https://github.com/huggingface/datasets/issues/7901
"""

from __future__ import annotations

from hfpatch._engine import corrections
from hfpatch._engine.patch import Call, Change, Release
from hfpatch._patches.datasets.streams import PASSES

_FILES: dict[str, corrections.Releases] = {
    "swapping_buffer": ((2, 20), (5, 1)),
    "halving_buffer": ((5, 1), None),
    "shared_epoch": ((2, 9), (2, 21)),
}
_corrects = corrections.tester("stream-shuffle", _FILES)


def prepare(call: Call) -> object:
    from hfpatch._patches.datasets.streams.stream_shuffle import parts

    if _corrects("shared_epoch"):
        from hfpatch._patches.datasets.streams.stream_shuffle import shared_epoch

        shared_epoch.receive(call.args[0])
    return parts.prepare(call)


def set_epoch(call: Call) -> object:
    result = call()
    if _corrects("shared_epoch"):
        from hfpatch._patches.datasets.streams.stream_shuffle import shared_epoch

        shared_epoch.send(call.args[0])
    return result


def _changes(release: Release) -> list[Change]:
    return [PASSES, *corrections.gathered(__name__, _FILES)(release)]


CHANGES = {"datasets": _changes}
