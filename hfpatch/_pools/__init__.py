"""The processes that `datasets` starts. pool-exit, worker-cap and worker-watch all use the pool of `pool.py`.

pool-exit: that pool leaves by close, join, terminate, then kill. Stock leaves by ``Pool.terminate()``, which
takes the task queue's lock and then joins without a time limit. A worker that comes back late never gets its
sentinel, and if it inherited a SIGTERM handler that does not exit, the join lasts for ever. 3.3.2 fixed this
for a successful `map` only, so every release still needs the patch for its other pools and for errors.

See https://github.com/huggingface/datasets/pull/7411
"""
