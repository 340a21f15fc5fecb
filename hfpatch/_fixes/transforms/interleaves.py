"""`interleave_datasets` ends, and gives each row once when it is asked to.

From 2.5 it never ends if it must use up a dataset whose probability is 0, and it takes the row of a
neighbour when it draws an empty dataset. From 4.2 to 4.5, `all_exhausted_without_replacement` with no
probabilities stops with the shortest dataset.
See https://github.com/huggingface/datasets/pull/7955
"""

from __future__ import annotations

from typing import Sequence

import numpy
from datasets import arrow_dataset

from hfpatch import _decisions
from hfpatch._engine import gates
from hfpatch._engine.call import Call
from hfpatch._log import warn_once

_CALL = "interleave_datasets"
_ONCE = "all_exhausted_without_replacement"


def _in_turns(call: Call, lengths: Sequence[int]) -> object:
    """All first rows, then all second rows, and so on."""
    joined = arrow_dataset._concatenate_map_style_datasets(
        call.get("datasets"), info=call.get("info"), split=call.get("split")
    )
    turns = numpy.concatenate([numpy.arange(length) for length in lengths])
    what = "it interleaved the rest of the longer datasets"
    cause = _decisions.corrected("right-rows", what, _CALL, _change(lengths), _decisions.NEW_NAME)
    mixed = joined.select(numpy.argsort(turns, kind="stable").tolist())
    _decisions.mark(mixed._fingerprint, cause)
    return mixed


def _change(lengths: Sequence[int]) -> str:
    return f"it has {sum(lengths)} rows, where stock stops with the shortest dataset"


def _stops_early(call: Call, lengths: Sequence[int]) -> bool:
    is_in_turns = call.get("probabilities") is None and call.get("stopping_strategy") == _ONCE
    return is_in_turns and (4, 2) <= gates.loaded("datasets") < (4, 6) and len(set(lengths)) > 1


def look(call: Call) -> None:
    if _stops_early(call, lengths := [len(part) for part in call.get("datasets")]):
        _decisions.mark(call.result._fingerprint, _decisions.foresee("right-rows", _CALL, _change(lengths)))


def interleave(call: Call) -> object:
    strategy = call.get("stopping_strategy")
    chances = call.get("probabilities")
    lengths = [len(part) for part in call.get("datasets")]
    if chances is None:
        return _in_turns(call, lengths) if _stops_early(call, lengths) else call()
    if strategy in ("all_exhausted", _ONCE) and any(chance == 0 for chance in chances):
        _decisions.fired("right-rows", "it refused an interleave that would never end")
        raise ValueError(
            f"interleave_datasets would never end: {strategy!r} goes on until each dataset is used up, "
            "and one has the probability 0. Leave that one out."
        )
    mixed = call()
    if 0 in lengths and any(chance and not length for chance, length in zip(chances, lengths)):
        warn_once(
            "an empty dataset was interleaved. Whenever it is drawn, datasets takes the first row of the "
            "next one instead, so that row is repeated. Leave the empty dataset out."
        )
    return mixed
