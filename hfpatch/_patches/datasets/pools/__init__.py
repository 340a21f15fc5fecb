"""pool-exit, worker-cap and worker-watch. All three put the pool of `pool.py` in place of stock's."""
