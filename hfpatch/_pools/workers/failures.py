"""Carries a worker's exception to the parent, and explains a worker's death."""

from __future__ import annotations

import pickle
import signal
import traceback
from contextlib import suppress
from dataclasses import dataclass

from hfpatch._pools.workers.codec import Codec

# Stock's words, which programs test for.
ABRUPT = (
    "One of the subprocesses has abruptly died during map operation."
    "To debug the error, disable multiprocessing."
)


class RemoteTraceback(Exception):
    """The worker's traceback, shown as the cause of the exception that the parent raises."""


class WorkerDeath(Exception):
    """How a worker died, shown as the cause of stock's error."""


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    traceback: str
    pickles: tuple[bytes, ...]  # ways to rebuild the exception, the most faithful first

    @classmethod
    def of(cls, error: Exception, codec: Codec) -> Failure:
        try:
            message = str(error)
        except Exception:
            message = "<unprintable>"
        pickles = []
        # The standard pickle comes first. It names a class of the main script where dill would
        # copy it, and `except` does not match a copy.
        for dumps in (pickle.dumps, codec.dumps):
            for form in (error, (type(error), error.args, vars(error)), (type(error), (message,), {})):
                with suppress(Exception):
                    pickles.append(dumps(form))
        text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        return cls(type(error).__name__, message, text, tuple(pickles))

    def rebuild(self, where: str, codec: Codec) -> BaseException:
        candidates = []
        for data in self.pickles:
            with suppress(Exception):
                error = codec.loads(data)
                if isinstance(error, tuple):  # Made without its constructor, which may not take `args`.
                    kind, args, attributes = error
                    error = kind.__new__(kind)
                    error.args = args
                    vars(error).update(attributes)
                candidates.append((str(error) != self.message, error))
        fallback = (True, RuntimeError(f"{self.kind}: {self.message}"))
        best: BaseException = min(candidates or [fallback], key=lambda candidate: candidate[0])[1]
        best.__cause__ = RemoteTraceback(f"in the worker for {where}:\n\n{self.traceback}")
        return best


def death(where: str, pid: int, exit_code: int | None, out_of_memory: bool, workers: int) -> RuntimeError:
    if exit_code is None:
        how = "has gone"
    elif exit_code >= 0:
        how = f"exited with code {exit_code}"
    else:
        names = {number.value: number.name for number in signal.Signals}
        how = f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}"
    advice = ""
    if out_of_memory and exit_code == -9:
        fewer = f"Set HFPATCH_MAX_WORKERS below {workers}, lower" if workers > 1 else "Lower"
        advice = (
            f" The kernel reports an out-of-memory kill. {fewer} batch_size and writer_batch_size, "
            "or give the job more memory."
        )
    error = RuntimeError(ABRUPT)
    error.__cause__ = WorkerDeath(f"The worker for {where} (pid {pid}) {how}.{advice}")
    return error
