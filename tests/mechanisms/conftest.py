import sys
import textwrap
import types

import pytest


@pytest.fixture
def module(monkeypatch):
    """Gives a function that imports source as one of the job's modules."""

    def load(source, name="helpers"):
        loaded = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, loaded)
        exec(textwrap.dedent(source), vars(loaded))
        return loaded

    return load


@pytest.fixture(autouse=True)
def one_thread_plays_several_processes(monkeypatch):
    monkeypatch.setattr("hfpatch._sharing.leases.lease.Lease.has_interrupted_its_holder", lambda _: False)
