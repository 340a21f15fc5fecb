"""Activates hfpatch in every Python process.

Put this folder on PYTHONPATH, or copy this file into site-packages (not on Debian, whose own comes first).
Python runs only the first ``sitecustomize`` that it finds, so this one also runs the next in line. In an
interpreter without hfpatch, of any version, it does nothing else and prints nothing.
"""

import os
import sys


def _activate():
    if sys.version_info[:2] < (3, 8):  # noqa: UP036
        return
    copy = os.path.join(os.path.dirname(os.path.abspath(__file__)), "hfpatch-copy")
    try:
        if os.path.isdir(copy):
            _activate_for_site(copy)
        else:
            import hfpatch  # noqa: F401
    except ImportError:
        pass


def _activate_for_site(copy):
    """In the folder that `hfpatch enable --site` has made. An environment's own hfpatch comes first."""
    from _frozen_importlib import _find_spec, _load
    from _frozen_importlib_external import PathFinder

    if "hfpatch" in sys.modules:
        return
    own = _find_spec("hfpatch", None)
    if own is not None and own.origin is not None:
        # One that does not know `only` would apply patches that the site keeps off.
        if os.path.exists(os.path.join(os.path.dirname(own.origin), "_engine", "selection.py")):
            _load(own)
        return
    # By its real path, since a later `enable --site` moves the link while this job runs.
    spec = PathFinder.find_spec("hfpatch", [os.path.realpath(copy)])
    if spec is not None and os.access(spec.origin or "", os.R_OK):
        _load(spec)


def _run_the_next():
    here = os.path.realpath(os.path.dirname(os.path.abspath(__file__)))
    # Every copy of this file adds its folder, so that two copies cannot run each other for ever.
    done = sys.__dict__.setdefault("_hfpatch_sitecustomize", set())
    done.add(here)
    rest = [entry for entry in sys.path if os.path.realpath(entry or ".") not in done]
    if sys.version_info[:2] < (3, 5):  # noqa: UP036
        import imp

        try:
            found = imp.find_module("sitecustomize", rest)
        except ImportError:
            return
        imp.load_module("sitecustomize", *found)
        return

    # These two are importlib's core and are loaded already, which importlib.util is not.
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import PathFinder

    spec = PathFinder.find_spec("sitecustomize", rest)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


# The other one first, since it may be what puts hfpatch on the path.
try:
    _run_the_next()
finally:
    _activate()
