"""Values on their way through features, casts, the writer, formats and exports.

`arrays.py` and `miscasts.py` hold what several fixes need.
"""
