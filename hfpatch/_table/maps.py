"""The rows of fast-maps."""

from __future__ import annotations

from hfpatch._engine.rows import Fix, How, Kind, Step
from hfpatch._table.stock import ARROW, WRITER

FIXES = (
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.rows",
        [
            Step(f"{ARROW}:Dataset.__iter__", "iterating", How.DECORATES),
            Step(f"{ARROW}:format_table", "making_row", How.DECORATES),
            Step("datasets.formatting.formatting:LazyRow.format", "reading", How.DECORATES),
        ],
        releases=("2.11", None),
    ),
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.filters",
        [Step(f"{ARROW}:get_indices_from_mask_function(function, batched)", "indices")],
        releases=("2.8", None),
    ),
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.numbers",
        [
            Step(f"{WRITER}:cast_to_python_objects", "converting", How.DECORATES),
            Step(f"{WRITER}:list_of_np_array_to_pyarrow_listarray", "stacking", How.DECORATES),
        ],
    ),
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.inferred_types",
        [
            Step(f"{WRITER}:TypedSequence.__arrow_array__", "noting_type", How.DECORATES),
            Step(f"{WRITER}:TypedSequence.get_inferred_type", "using_type", How.DECORATES),
        ],
        releases=("2.0", "4.7"),
    ),
    Fix(
        "fast-maps",
        Kind.CURE,
        "_fixes.maps.vocabularies",
        [Step("datasets.utils._dill:_save_transformersPreTrainedTokenizerBase", "save_tokenizer")],
        releases=("2.16", None),
    ),
)
