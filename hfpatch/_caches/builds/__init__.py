"""build-lock: building, downloading and extracting run once, whatever `flock` does on the cache.

Stock relies on `flock`. Where that excludes nobody, ranks build into one ``.incomplete`` folder
and delete each other's work; where it raises, they hang. Extraction also checks for its result
outside the lock, and so takes a half-filled folder for whole. Here each step still takes stock's
lock where it works, then a lease, and its output appears whole or not at all.

A `map` in a folder that `force_redownload` replaces is left to fail. If it went on, it would publish a result
of the old data beside the new data.

See https://github.com/huggingface/datasets/issues/7900
"""
