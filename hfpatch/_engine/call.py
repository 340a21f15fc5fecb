"""What a step is given: one call of a stock function, to look at, change and run."""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable, Iterator, Sequence, TypeVar

T = TypeVar("T")


@dataclass
class Call:
    """Calling this runs the later steps on the same attribute, and then stock's function."""

    function: Callable[..., Any]  # Stock's own. A step that calls it leaves out the later steps.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positional: Sequence[str] = ()  # the names of the parameters that `args` fills
    later: Sequence[Callable[[Call], Any]] = ()
    result: Any = None  # For a step that looks or enters a context, this is set once the call has returned.

    @property
    def __call__(self) -> Callable[[], Any]:
        """Python calls what this returns. A method would add a frame to the job's stack for each step."""
        if not self.later:
            return partial(self.function, *self.args, **self.kwargs)
        onward = Call(self.function, self.args, dict(self.kwargs), self.positional, self.later[1:])
        return partial(self.later[0], onward)

    def arguments(self) -> dict[str, Any]:
        """By name, whether they were passed by position or by keyword."""
        return {**dict(zip(self.positional, self.args)), **self.kwargs}

    def get(self, name: str, default: object = None) -> Any:
        if name in self.positional[: len(self.args)]:
            return self.args[self.positional.index(name)]
        return self.kwargs.get(name, default)

    def set(self, name: str, value: object) -> None:
        if name in self.positional[: len(self.args)]:
            index = self.positional.index(name)
            self.args = (*self.args[:index], value, *self.args[index + 1 :])
        else:
            self.kwargs[name] = value

    def wrap_first(self, wrap: Callable[[Any], object]) -> None:
        """Put the first positional argument through `wrap`, if there is one."""
        if self.args:
            self.args = (wrap(self.args[0]), *self.args[1:])


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """`variable` has `value` inside the block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
