"""The form that every patch is written in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence, Tuple

Release = Tuple[int, ...]


@dataclass
class Call:
    """One call of a patched function. Calling this runs the original."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positional: tuple[str, ...]  # the names of the parameters that `args` fills

    def __call__(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def get(self, name: str, default: Any = None) -> Any:
        """The argument `name`, whether it was passed by position or by keyword."""
        return dict(zip(self.positional, self.args)).get(name, self.kwargs.get(name, default))

    def set(self, name: str, value: Any) -> None:
        if name in self.positional[: len(self.args)]:
            index = self.positional.index(name)
            self.args = (*self.args[:index], value, *self.args[index + 1 :])
        else:
            self.kwargs[name] = value


@dataclass(frozen=True)
class Hook:
    """Sends the calls of `path` in `module` to `wrapper`.

    A path through another module, such as ``os.path.exists``, changes it for `module` alone.
    Patches that declare an equal hook share it.
    """

    module: str
    path: str
    wrapper: Callable[..., Any]  # takes a `Call`
    needs: tuple[str, ...] = ()  # the parameters that the wrapper uses; the original must have them
    raw: bool = False  # for a hot path: `wrapper` takes the original once, and returns its replacement


@dataclass(frozen=True)
class Target:
    """The part of a patch that belongs to one library. It is applied whole or not at all."""

    distribution: str
    module: str  # applied once this module is imported
    since: Release
    newest_major: int  # later major versions have not been tested and are skipped
    hooks: Callable[[Release], Sequence[Hook]]  # raises if the library is not shaped as expected
    auxiliary: bool = False  # it only assists another target, so `status` leaves it out unless it fails


@dataclass(frozen=True)
class Patch:
    name: str
    cures: str
    targets: tuple[Target, ...]
    upstream: str = ""  # a link to the report or the fix, where there is one
    opt_in: bool = False
