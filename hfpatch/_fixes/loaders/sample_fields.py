"""A WebDataset sample that lacks an image or a sound has `None` there. Before 2.21 it is a `KeyError`.

See https://github.com/huggingface/datasets/pull/7004
"""

from __future__ import annotations

from typing import Any, Iterator

from hfpatch._engine.call import Call


def examples(call: Call) -> Iterator[tuple[object, dict[str, Any]]]:
    builder = call.args[0]
    lacking: list[str] = []  # in the sample that stock is at

    def samples(*args: object) -> Iterator[dict[str, object]]:
        for sample in builder._get_pipeline_from_tar(*args):
            lacking[:] = [name for name in builder.info.features if name not in sample]
            yield {**sample, **dict.fromkeys(lacking)}

    twin = object.__new__(type(builder))
    vars(twin).update(vars(builder), _get_pipeline_from_tar=samples)
    call.args = (twin, *call.args[1:])
    for key, example in call():
        yield key, {**example, **dict.fromkeys(lacking)}
