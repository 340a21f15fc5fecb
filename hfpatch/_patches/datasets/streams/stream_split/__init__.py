"""stream-split: over all ranks and DataLoader workers, each row of a stream comes once.

See https://github.com/huggingface/datasets/issues/8568
"""

from hfpatch._engine import corrections

CHANGES = {
    "datasets": corrections.gathered(
        __name__,
        {
            "few_shards": ((2, 12), (5, 1)),
            "shared_skips": ((2, 12), (5, 1)),
            "lost_options": ((2, 13), (3, 3)),
            "combined": ((2, 9), (5, 2)),
            "seeds": ((2, 9), None),
        },
    )
}
