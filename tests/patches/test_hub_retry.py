"""What hub-retry repeats and what it leaves alone, against a Hub on loopback."""

import contextlib
import itertools
import pathlib
import sys
import time

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import harness, hub


@pytest.mark.long
def test_16_ranks_get_through_a_rate_limit_with_one_line_each(jobs):
    def job(folder):
        import collections

        windows = collections.Counter()

        def refuse(path):
            second = int(time.monotonic())
            windows[second] += 1
            return (429, {"RateLimit": '"api";r=0;t=1'}) if windows[second] > 12 else None

        def load(rank):
            return list(datasets.load_dataset(hub.ID, split="train", cache_dir=str(folder / str(rank))))

        with hub.serving(refuse) as datasets:
            return sum(rows == hub.ROWS for rows in harness.ranks(16, load))

    assert jobs.run(job, stock=True, folder=jobs.folder / "stock").value < 16
    ended = jobs.run(job)
    assert ended.value == 16 and 1 <= ended.output.count("the Hub answered 429") <= 16


def test_only_passing_refusals_of_reads_of_the_hub_are_retried_and_not_for_ever(jobs):
    def job():
        import importlib

        def requests_made(
            status, method="GET", host="127.0.0.1", caller="datasets.load", refusals=1, **headers
        ):
            """The clock is made up, and the request comes from a frame of the module `caller`."""
            answers[:] = [
                (status, {name.replace("_", "-"): value for name, value in headers.items()})
            ] * refusals
            asked.clear()
            url = f"{datasets.config.HF_ENDPOINT}/api/datasets/{hub.ID}?{next(serial)}".replace(
                "127.0.0.1", host
            )
            began = clock[0]
            eval(
                "send(method, url)",
                {"__name__": caller, "send": client.request, "method": method, "url": url},
            )
            return len(asked), clock[0] - began

        def looks_up(status, ending):
            """How many requests each of its tries makes, for a look-up that meets one refusal in each."""

            def stock():
                tries.append(requests_made(status)[0])
                if ending == "fails":
                    raise LookupError
                if ending == "uses the cache":
                    hub_retry.find_in_cache(list)

            def outer():
                return hub_retry.look_up(Call(stock, (), {}))

            tries = []
            with contextlib.suppress(LookupError):
                hub_retry.look_up(Call(outer, (), {}))
            return tries

        asked, answers, clock, serial = [], [], [1e6], iter(range(100))
        with hub.serving(lambda path: asked.append(path) or (answers and answers.pop())) as datasets:
            import types

            from hfpatch._engine.call import Call
            from hfpatch._fixes.hub import hub_retry

            client = importlib.import_module(
                next(name for name in ("requests", "httpx", "httpx2") if name in sys.modules)
            )
            hub_retry.time = types.SimpleNamespace(
                monotonic=lambda: clock[0], sleep=lambda s: clock.insert(0, clock[0] + s)
            )
            return {
                "retried": [requests_made(status)[0] for status in (429, 500, 502, 503, 504)]
                + [requests_made(429, "HEAD")[0]],
                "left": [requests_made(status)[0] for status in (401, 403, 404, 501)]
                + [
                    requests_made(429, **way)[0]
                    for way in (
                        {"method": "POST"},
                        {"host": "localhost"},
                        {"caller": "job"},
                        {"caller": "fsspec.spec"},
                        {"Retry_After": "9999"},
                    )
                ],
                "waited": [requests_made(status, refusals=999)[1] for status in (429, 503)],
                "looks": [
                    looks_up(*way) for way in itertools.product((429, 404), ("fails", "uses the cache", ""))
                ],
                "told": [
                    requests_made(429, Retry_After="40")[1],
                    requests_made(429, RateLimit='"api";r=0;t=50')[1],
                ],
            }

    seen = jobs.run(job).value
    assert seen["retried"] == [2] * 6 and seen["left"] == [1] * 9
    assert 630 <= seen["waited"][0] <= 660 and 0 < seen["waited"][1] <= 30
    assert [int(seconds) for seconds in seen["told"]] == [40, 50]
    assert seen["looks"] == [[1, 2], [1], [1, 2], [1], [1], [1]]


@pytest.mark.brief
@needs("datasets", 2, 16)
def test_stocks_fall_back_on_its_cache_comes_at_once_and_only_where_it_serves_the_call(jobs):
    def job(folder):
        def load(**options):
            with contextlib.suppress(Exception):
                return len(datasets.load_dataset(hub.ID, split="train", **options))

        refusals = []
        with hub.serving(lambda path: refusals and refusals[0]) as datasets:
            import types

            import huggingface_hub.utils._http

            from hfpatch._fixes.hub import hub_retry

            # A newer client has retries of its own, which end at once here. The Hub relents when we wait.
            huggingface_hub.utils._http.time = types.SimpleNamespace(**{**vars(time), "sleep": abs})
            hub_retry.time = types.SimpleNamespace(**{**vars(time), "sleep": lambda _: refusals.clear()})
            seen = [load()]
            refusals.append((429, {"Retry-After": "1"}))
            seen.append(load())
            print("another config follows", flush=True)
            return [*seen, load(chunksize=999)]

    stock, patched = (jobs.start(job, stock=stock) for stock in (True, False))
    assert stock.wait().value == [2, 2, None] and patched.wait().value == [2, 2, 2]
    before, after = patched.output().split("another config follows")
    assert "Trying again" not in before and "Trying again" in after


@pytest.mark.brief
@pytest.mark.skipif(not (2, 14) <= release() < (2, 16), reason="falls back on built data, or has no stand-in")
def test_a_cached_script_is_used_at_once(jobs):
    def job():
        with hub.serving(lambda path: (429, {"Retry-After": "600"})) as datasets:
            cached = pathlib.Path(
                datasets.load.init_dynamic_modules(), "datasets", "someone--numbers", "0" * 64
            )
            cached.mkdir(parents=True)
            (cached / "numbers.py").touch()
            return datasets.load.dataset_module_factory(hub.ID).hash

    assert jobs.both(job) == ["0" * 64] * 2


@needs("huggingface_hub", 0, 20)
def test_a_download_that_a_mapped_function_starts_falls_back_as_on_stock(jobs):
    def job(folder):
        def fetch(row):
            import huggingface_hub

            return {"path": huggingface_hub.hf_hub_download(hub.ID, "train.jsonl", repo_type="dataset")}

        refusal = [None]
        with hub.serving(lambda path: refusal[0]) as datasets:
            cached = fetch({})["path"]
            refusal[0] = (429, {"Retry-After": "600"})
            return datasets.Dataset.from_dict({"x": [1]}).map(fetch)[0]["path"] == cached

    assert jobs.both(job) == [True, True]


def test_a_refusal_in_a_thread_of_a_look_up_is_not_waited_out_before_stock_has_tried_its_cache(jobs):
    def job():
        import threading

        def refuse(path):
            asked.append(path)
            return (429, {"Retry-After": "1"}) if len(asked) < 3 else None

        def stock():
            url = f"{datasets.config.HF_ENDPOINT}/api/datasets/{hub.ID}"
            scope = {"__name__": "datasets.data_files", "get": client.get, "url": url}
            (thread := threading.Thread(target=eval, args=("get(url)", scope))).start()
            thread.join()
            return hub_retry.find_in_cache(list)

        asked = []
        with hub.serving(refuse) as datasets:
            from hfpatch._engine.call import Call
            from hfpatch._fixes.hub import hub_retry

            client = next(
                sys.modules[name] for name in ("requests", "httpx", "httpx2") if name in sys.modules
            )
            hub_retry.look_up(Call(stock, (), {}))
        return len(asked)

    assert jobs.run(job).value == 1
