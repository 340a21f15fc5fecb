"""Real frameworks get stock's rows, fingerprints and files, and most of their maps are proven.

`tox -m frameworks` installs them.
"""

import hashlib
import json
import os
import shutil

import pytest
from differential import server
from jobs import ROOT, needs

from frameworks import preparations

NAMES = {  # as the manual has them
    "examples": "The steps of `run_clm`, `run_glue` and `run_summarization`",
    "trl": "TRL's SFT and DPO",
    "llamafactory": "LLaMA-Factory's `sft` and `pt`",
    "sentence_transformers": "sentence-transformers",
    "lm_eval": "lm-evaluation-harness",
    "images": "An image folder",
}


def write_inputs(folder):
    os.chdir(folder)
    preparations.write_inputs()


def prepare(folder, name):
    os.chdir(folder)
    prepared = getattr(preparations, name)()
    files = {
        path: hashlib.sha256(server.contents(path)).hexdigest() for path in folder.glob("cache/**/*.arrow")
    }
    return {
        "rows": [repr(data.with_format("arrow")[:].to_pylist()) for data in prepared],
        "features": [repr(data.features) for data in prepared],
        "fingerprints": [data._fingerprint for data in prepared],
        "files": {str(path): [digest, path.stat().st_mode] for path, digest in files.items()},
    }


@pytest.mark.parametrize(
    "name",
    [
        *(
            pytest.param(name, marks=needs("lm-eval"))
            for name in ("examples", "trl", "lm_eval", "sentence_transformers", "images")
        ),
        pytest.param("llamafactory", marks=needs("llamafactory")),
    ],
)
def test_the_preparation_is_as_on_stock(jobs, name):
    cache = jobs.folder / "cache"
    env = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", "HF_DATASETS_CACHE": str(cache), "PYTHONHASHSEED": "0"}

    def run(**variables):
        ended = jobs.start(prepare, name=name, env={**env, **variables}).wait(600)
        assert "hfpatch: could not" not in ended.output
        return ended.value

    jobs.start(write_inputs, env=env).wait(600)
    stock = run(HFPATCH_DISABLE="all")
    assert stock["files"] and "[]" not in stock["rows"]
    assert run() == stock  # Stock's cache is warm for hfpatch too.
    shutil.rmtree(cache)
    assert run(HFPATCH_JOURNAL=str(jobs.folder / "journal")) == stock
    events = [json.loads(line) for path in jobs.folder.glob("journal/*.jsonl") for line in path.open()]
    reasons = {
        event["site"]["function"]: event["not_shared"] for event in events if event.get("outcome") == "miss"
    }
    print(*reasons.items(), sep="\n")
    proven = sum(reason is None for reason in reasons.values())
    assert f"| {NAMES[name]} | {proven} of {len(reasons)} |" in (ROOT / "docs/patches/objects.md").read_text()
