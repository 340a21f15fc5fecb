"""A process pool that runs as many tasks at once as the CPUs allow, and notices every failure.

`pool` is the interface and `supervisor` the loop behind it. `child` is what runs in a worker.
"""
