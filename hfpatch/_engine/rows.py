"""The form of the table's rows. A row names its code, so reading the table imports none of that."""

from __future__ import annotations

from enum import Enum
from typing import Callable, Mapping, NamedTuple, Optional, Sequence, Tuple

Releases = Tuple[str, Optional[str]]  # the first release that counts, and the first that no longer does
ALL: Releases = ("0", None)
UPKEEP = "upkeep"  # in the place of a patch's name, for a row that goes with every patch of its target


class Kind(Enum):
    CURE = "cure"  # It turns an error or a hang into the right rows, or gives the same bytes sooner.
    CORRECTION = "correction"  # It changes the result of a call that succeeds on stock with wrong data.
    GUARD = "guard"  # It stops data from reaching outside its folder, or from running code.
    CHOICE = "choice"  # It changes an order or a split of the work that a job may rely on.


class How(Enum):
    """How a step uses the function that it names."""

    # The function is loaded at the first call that needs its patch.
    WRAPS = "It takes a `Call`, runs it, and returns the result."
    ENTERS = "It takes a `Call`, and returns a context manager inside which the call runs."
    DECORATES = "It takes stock's function once, and returns a replacement. This is for a hot path."
    LOOKS = "It takes a `Call` that has returned, with its `result`. It changes nothing, and cannot raise."
    # The function or value is loaded with the library.
    SETS = "It is the attribute's new value."
    SUPPLIES = "It is a value that a dependency has dropped. Only `datasets` finds it there again."
    RUNS = "It is called once, and prepares the attribute without replacing it."


class Step(NamedTuple):
    """What a fix does to one attribute of stock's."""

    # "module:path(parameters)". Stock must have the parameters, which the step can then ask for by name.
    # A path through another module, such as "os.path.exists", changes that for `module` alone.
    attribute: str
    function: str  # a name in the fix's file, or "file:name"
    how: How = How.WRAPS
    releases: Releases = ALL  # among those of its fix
    when: Callable[[], bool] | None = None  # any other condition

    @property
    def module(self) -> str:
        return self.attribute.partition(":")[0]

    @property
    def path(self) -> str:
        return self.attribute.partition(":")[2].partition("(")[0]

    @property
    def parameters(self) -> list[str]:
        return self.attribute.partition("(")[2].rstrip(")").replace(",", " ").split()


class Fault(NamedTuple):
    """An entry of the ledger."""

    name: str
    harm: str  # one of the ledger's `KINDS`
    releases: Releases
    symptom: str
    upstream: int | None = None  # the number of upstream's issue or pull request
    checked: str = "run"  # or "read", if it is known only from the source or a report
    left: str | None = None  # what the fix leaves uncured
    advisories: tuple[str, ...] = ()


class Needs(NamedTuple):
    """A range of releases of another distribution, or of "python"."""

    distribution: str
    since: str = "0"
    before: str | None = None


class Target(NamedTuple):
    """A module whose import applies rows. A patch's rows for one target are applied all or not at all."""

    distribution: str
    module: str
    oldest: str
    newest_major: int  # Later major versions have not been tested, and are not patched.
    early: bool = False  # The rows are applied just before the module runs, and not after.
    auxiliary: bool = False  # It only assists another target, so `status` leaves it out unless it fails.

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


DATASETS = Target("datasets", "datasets", "2.0", 5)


class Fix(NamedTuple):
    """A row of the table."""

    patch: str
    kind: Kind
    file: str  # its module, under `hfpatch`
    steps: Sequence[Step] = ()
    faults: Sequence[Fault] = ()
    releases: Releases | None = None  # None means those of its faults, or all if it lists none
    needs: Sequence[Needs] = ()
    probe: Callable[[], str | None] | None = None  # gives the reason if the fix has nothing to do here
    target: Target = DATASETS
    looks: Sequence[Step] = ()  # Under HFPATCH_OBSERVE these run in the place of `steps`, and foresee them.

    def name_of(self, step: Step) -> str:
        return step.function if ":" in step.function else f"{self.file}:{step.function}"


class Patch(NamedTuple):
    """A name under which users turn fixes on and off."""

    name: str
    cures: str
    opt_in: bool = False
    requires: tuple[str, ...] = ()  # patches without which it can do nothing
    uses: tuple[str, ...] = ()  # patches without which it can do only a part
    included_in: tuple[str, ...] = ()  # patches that cannot work without also giving `included`
    included: str = "its cure"


class Table(NamedTuple):
    patches: Mapping[str, Patch]
    fixes: Sequence[Fix]  # The steps on one attribute run in this order.
    observer: Patch | None = None  # applied in the place of all the `patches` under HFPATCH_OBSERVE
    groups: Mapping[str, Sequence[str]] = {}  # names that stand for several patches

    def fixes_of(self, patch: str) -> list[Fix]:
        return [fix for fix in self.fixes if fix.patch == patch]

    def targets_of(self, patch: str) -> list[Target]:
        return list(dict.fromkeys(fix.target for fix in self.fixes_of(patch)))
