"""Real frameworks get stock's rows, fingerprints and files. `tox -m frameworks` installs them."""

import hashlib
import os
import shutil

import pytest
from jobs import ROOT, needs

from frameworks import preparations


def write_inputs(folder):
    os.chdir(folder)
    preparations.write_inputs()


def prepare(folder, name):
    os.chdir(folder)
    prepared = getattr(preparations, name)()
    files = {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.glob("cache/**/*.arrow")}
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
            for name in ("trl", "lm_eval", "sentence_transformers", "images")
        ),
        pytest.param("llamafactory", marks=needs("llamafactory")),
    ],
)
def test_the_preparation_is_as_on_stock(jobs, name):
    cache = jobs.folder / "cache"
    env = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", "HF_DATASETS_CACHE": str(cache), "PYTHONHASHSEED": "0"}

    def run(disabled=""):
        ended = jobs.start(prepare, name=name, env={**env, "HFPATCH_DISABLE": disabled}).wait(600)
        assert "hfpatch: could not" not in ended.output
        return ended.value

    jobs.start(write_inputs, env=env).wait(600)
    stock = run("all")
    assert stock["files"] and "[]" not in stock["rows"]
    assert run() == stock  # Stock's cache is warm for hfpatch too.
    shutil.rmtree(cache)
    if (cold := run()) != stock:  # The one listed difference: a used tokenizer gets a steadied name.
        assert (cold["rows"], cold["features"]) == (stock["rows"], stock["features"])
        shutil.rmtree(cache)
        assert run("stable-fingerprint") == stock
        print(f"{name} has steadied fingerprints")
