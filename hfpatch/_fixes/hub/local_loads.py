"""local-loads: a load of local files makes no request, so a firewall that drops packets cannot hold it up.

Stock reports each use of a loader such as "json" to a counter, and waits for the answer. Older releases also
ask a bucket for a prepared copy of whatever they are about to build.
See https://github.com/huggingface/datasets/issues/6750
"""

from __future__ import annotations

from datasets import arrow_reader, builder, config, packaged_modules

from hfpatch import _decisions
from hfpatch._engine.call import Call


def count(call: Call) -> None:
    """A dataset of the Hub is still counted."""
    if call.get("name") not in packaged_modules._PACKAGED_DATASETS_MODULES:
        call()
    elif not config.HF_DATASETS_OFFLINE:
        _decisions.fired("local-loads", "it did not report a load to the download counter")


def fetch_prepared(call: Call) -> object:
    """Skip the request for a prepared copy of local data.

    A Beam builder needs that copy, even if its script is local.
    """
    made = call.args[0]
    needs_it = isinstance(made, getattr(builder, "BeamBasedBuilder", ()))
    is_remote = "://" in str(getattr(made, "base_path", None)) or _is_from_script_cache(made)
    if needs_it or is_remote or config.HF_DATASETS_OFFLINE:  # Offline, stock makes no request either.
        return call()
    _decisions.fired("local-loads", "it did not ask for a prepared copy of local data")
    raise arrow_reader.DatasetNotOnHfGcsError("its data is local")


def _is_from_script_cache(made: object) -> bool:
    """A script that stock has taken from its cache has no address any more, and may be the Hub's."""
    return type(made).__module__.startswith("datasets_modules.") and getattr(made, "base_path", None) is None
