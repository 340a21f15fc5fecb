"""What hfpatch uses of `multiprocessing`, and of `multiprocess`, whose classes are copies of those."""

from __future__ import annotations

from typing import Any, Callable, Protocol


class Process(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def exitcode(self) -> int | None: ...

    def terminate(self) -> None: ...

    def kill(self) -> None: ...


class Context(Protocol):
    @property
    def Process(self) -> Callable[..., Any]: ...

    @property
    def Pool(self) -> Callable[..., Any]: ...

    def Pipe(self, duplex: bool = True) -> tuple[Any, Any]: ...

    def get_start_method(self) -> str: ...
