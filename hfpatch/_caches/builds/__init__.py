"""build-lock: building, downloading and extracting run once, whatever `flock` does on the cache.

Stock relies on `flock`. Where that excludes nobody, ranks build into one ``.incomplete`` folder
and delete each other's work; where it raises, they hang. Extraction also checks for its result
outside the lock, and so takes a half-filled folder for whole. Here each step still takes stock's
lock where it works, then a lease, and its output appears whole or not at all.

See https://github.com/huggingface/datasets/issues/7900
"""
