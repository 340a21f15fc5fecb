"""stream-split: over all ranks and DataLoader workers, each row of a stream comes once.

See https://github.com/huggingface/datasets/issues/8568
"""
