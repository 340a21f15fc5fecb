"""right-rows: transforms and loaders give the right rows, and not stale ones."""

from __future__ import annotations

from hfpatch._engine import corrections

_FILES: dict[str, corrections.Releases] = {
    # Transforms
    "empty_selections": ((2, 0), (2, 6)),
    "batch_numbers": ((2, 6), (2, 6, 1)),
    "sorted_selections": ((2, 10), (2, 10, 1)),
    "pickled_slices": ((2, 0), None),
    "arrow_masks": ((2, 0), (3, 3)),
    "axis_fingerprint": ((2, 0), (5, 2)),
    "cached_maps": ((2, 0), (5, 2)),
    "indices_buffer": ((2, 0), (5, 2)),
    "interleaves": ((2, 5), None),
    "large_rows": ((2, 8), (4, 5)),
    "empty_saves": ((4, 5), None),
    "long_take": ((2, 19), (5, 2)),
    "pushed_shards": ((4, 0), (5, 2)),
    # Streams
    "stream_late_columns": ((2, 0), (2, 5)),
    "stream_empty_batches": ((2, 0), (2, 14, 7)),
    "stream_strategy": ((2, 6), (2, 13)),
    "stream_repeats": ((3, 3), (4, 0)),
    "stream_filters": ((3, 3), (4, 7)),
    "stream_uneven_columns": ((3, 3), (5, 0, 1)),
    "stream_steps": ((4, 8), (4, 8, 3)),
    "stream_skips": ((4, 8), (5, 0)),
    "stream_side_by_side": ((4, 8), (5, 0, 1)),
    "stream_epochs": ((5, 0), (5, 1)),
    # Loaders
    "card_revisions": ((2, 14), (2, 16)),
    "changed_files": ((2, 0), None),
    "csv_options": ((2, 0), (5, 0, 1)),
    "hidden_files": ((2, 4), (2, 15)),
    "json_differing_keys": ((4, 7), (4, 8)),
    "json_first_row": ((2, 0), (2, 12)),
    "json_missing_columns": ((2, 0), (3, 0, 1)),
    "json_null_lists": ((2, 0), (5, 2)),
    "json_null_objects": ((4, 1), (4, 6)),
    "json_numbers": ((2, 20), None),
    "last_paragraph": ((2, 0), (2, 8)),
    "linked_files": ((2, 14), (3, 3)),
    "replaced_archives": ((2, 0), None),
    "sample_keys": ((2, 16), (3, 0, 1)),
}

CHANGES = {"datasets": corrections.gathered(__name__, _FILES)}
corrects = corrections.tester("right-rows", _FILES)
