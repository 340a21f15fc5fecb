"""Digests all that a function can reach, within a budget and without running any of the job's code.

`walk` is the interface. `bytecode` reads a function's code, `objects` reads an object's state, and
`libraries` has the short lists of what is trusted.
"""
