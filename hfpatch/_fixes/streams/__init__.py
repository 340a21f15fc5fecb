"""Streams: resuming, splitting and shuffling them, and leaving one unfinished.

Stock makes a stream from a tree of *nodes*, its `ExamplesIterable` classes. A *pass* is one iteration of it.
Each node keeps its position in a dict, and these dicts, nested, are the stream's *state*.
"""

STREAMS = "datasets.iterable_dataset"
