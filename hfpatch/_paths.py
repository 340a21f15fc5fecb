"""pathlib's classes as they were when the engine was loaded.

A patch may be loaded while a test of the job's has put a mock in the place of `pathlib.Path`.
"""

from pathlib import Path, PurePath, PurePosixPath

__all__ = ["Path", "PurePath", "PurePosixPath"]
