"""newer-hub: datasets load from the Hub with a newer `huggingface_hub`.

Its filesystem refuses an id with no namespace, such as "squad". The Hub still redirects such an id, so
its full one is asked for first. The cache keeps the short name, under which an offline job looks for it.
Before 2.16 the import fails, as `HfFolder` is gone.
See https://github.com/huggingface/datasets/issues/8612
"""

from __future__ import annotations

import os
import re
from types import SimpleNamespace

import huggingface_hub

from hfpatch import _decisions
from hfpatch._engine.call import Call

TOKEN_FOLDER = SimpleNamespace(get_token=lambda: huggingface_hub.get_token())  # in the place of `HfFolder`


class _FullId(str):
    """An id that the user gave without its namespace."""


def find_dataset(call: Call) -> object:
    from datasets import config, naming, packaged_modules

    path = str(call.get("path"))
    is_short_id = re.fullmatch(r"[\w.-]+", path) and not path.endswith(".py") and not os.path.exists(path)
    if not is_short_id or path in packaged_modules._PACKAGED_DATASETS_MODULES or config.HF_DATASETS_OFFLINE:
        return call()
    try:
        token = getattr(call.get("download_config"), "token", None)
        info = huggingface_hub.HfApi(config.HF_ENDPOINT).dataset_info(path, token=token, timeout=100)
    except Exception:  # Stock has its own words for a missing dataset, and falls back on the cache.
        return call()
    full = info.id
    files = {each.rfilename for each in info.siblings or ()}
    if f"{path}.py" in files and not full.endswith(f"/{path}"):  # Only the former name finds its script.
        return call()
    _decisions.fired("newer-hub", "it gave an id its namespace")
    call.set("path", full)
    module = call()
    if module.builder_kwargs.get("repo_id") == full:
        module.builder_kwargs["repo_id"] = _FullId(full)
        module.builder_kwargs["dataset_name"] = naming.camelcase_to_snakecase(path)  # The Hub may rename it.
    return module


def cache_folder(call: Call) -> object:
    repo_id = call.args[0].repo_id
    return (
        call().replace(f"{repo_id.partition('/')[0]}___", "", 1) if isinstance(repo_id, _FullId) else call()
    )
