"""The changes that a patch can make to a library: a `Hook`, an `Assign`, a `Supply` or a `Shared`."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Callable, Sequence, Tuple, Union

Release = Tuple[int, ...]


@dataclass
class Call:
    """One call of a patched function. Calling this runs the original."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positional: Sequence[str] = ()  # the names of the parameters that `args` fills

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def within(self, variable: ContextVar[Any], value: object) -> Any:
        """Run the original, with `variable` set to `value` meanwhile."""
        token = variable.set(value)
        try:
            return self()
        finally:
            variable.reset(token)

    def through(self, wrapper: Callable[[Call], Any]) -> Call:
        """The same call, but calling it runs `wrapper`, which is given the way on."""

        def wrapped(*args: object, **kwargs: object) -> object:
            return wrapper(Call(self.function, args, kwargs, self.positional))

        return Call(wrapped, self.args, self.kwargs, self.positional)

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


@dataclass(frozen=True)
class Hook:
    """Sends the calls of `path` in `module` to `wrapper`.

    A path through another module, such as ``os.path.exists``, changes it for `module` alone.
    An attribute has one hook. Patches that declare an equal hook share it.
    """

    module: str
    path: str
    wrapper: Callable[..., Any]  # takes a `Call`
    needs: tuple[str, ...] = ()  # the parameters that the wrapper uses; the original must have them
    raw: bool = False  # for a hot path: `wrapper` takes the original once, and returns its replacement


@dataclass(frozen=True, eq=False)
class Assign:
    """Sets `path` in `module`, where there is no function to hook."""

    module: str
    path: str
    value: Any


@dataclass(frozen=True, eq=False)
class Supply:
    """Gives `module` back an attribute that it has dropped. Only code in the package `seen_by` finds it."""

    module: str
    path: str
    value: Any
    seen_by: str


@dataclass(frozen=True)
class Shared:
    """The hooks on attributes that other patches need too, which the module `owner` declares for them all.

    Its function `hooks` takes the release and gives them. The owner calls each patch's step itself, if
    that patch is applied. It is named and not imported, since it imports the patches.
    """

    owner: str
    hooks: str


Change = Union[Hook, Assign, Supply, Shared]
