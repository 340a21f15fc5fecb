"""offline-cache, on the stand-in Hub. Each phase is a process of its own, with the real variables."""

import functools
import http.server
import json
import os
import pickle
import random
import socket
import subprocess
import threading
import time

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import harness, hub

pytestmark = [needs("datasets"), pytest.mark.slow]

NOTES = ".hfpatch-notes"


def ask(folder, url, calls, offline_by=None, ranks=0):
    """A call is a cache's name, a function's name and its arguments, or else a word to the test's Hub."""

    def describe(value):
        if isinstance(value, dict):
            return {str(name): describe(each) for name, each in value.items()}
        if isinstance(value, list):
            return [describe(each) for each in value]
        if isinstance(value, datasets.Dataset):
            return [value[:], repr(value.features), value._fingerprint, value.cache_files]
        if isinstance(value, datasets.DatasetInfo):
            return list(value.splits)
        if isinstance(value, datasets.DatasetBuilder):
            return [value.cache_dir, value.config.name, value.info.config_name]
        return list(value) if isinstance(value, datasets.IterableDataset) else value

    def answer(cache, function, arguments):
        if function == "push":
            return urllib.request.urlopen(f"{url}/api/datasets/push/{arguments}").close()
        datasets.config.HF_DATASETS_CACHE = folder / cache
        try:
            if function == "as_dataset":
                builder = datasets.load_dataset_builder(hub.ID, **arguments.get("options", {}))
                prepare = builder.download_and_prepare
                if "options" in arguments and arguments["to"]:  # as a job does that times it
                    prepare = builder.download_and_prepare = functools.partial(prepare)
                for place in arguments.get("to", ()):
                    prepare(*[os.path.abspath(place)] * bool(place))
                return describe(pickle.loads(pickle.dumps(builder)).as_dataset("train"))
            return describe(getattr(datasets, function)(**{"path": hub.ID, **arguments}))
        except Exception as error:
            return {"error": type(error).__name__, "message": str(error)}

    import urllib.request

    datasets = hub.reach(url, offline_by)
    time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.01))  # between the client's own tries
    if ranks:
        return harness.ranks(ranks, lambda _: [answer(*call) for call in calls])
    return [answer(*call) for call in calls]


def failed(answer):
    return isinstance(answer, dict) and "error" in answer


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"http://127.0.0.1:{server.getsockname()[1]}"


def rows(*numbers):
    return "".join(json.dumps({"x": number}) + "\n" for number in numbers).encode()


def generate_files(chance, layout):
    paths = ["a/train.jsonl", "a/test.jsonl", "b/train.jsonl"]
    files = {path: rows(*chance.sample(range(1000), 4)) for path in paths}
    configs = [{"config_name": name, "data_dir": name} for name in layout.replace("!", "")]
    for config in configs[-1:] * ("!" in layout):
        config["default"] = True
    card = f"---\n{json.dumps({'configs': configs})}\n---\n" if configs else "Numbers.\n"
    return {**files, "README.md": card.encode()}


def generate_call(chance, layout):
    function = chance.choice(["load_dataset"] * 5 + ["load_dataset_builder", *NAMES])
    arguments = {"revision": chance.choice([None, None, "main", "v1"])}
    if function != NAMES[0] and layout and chance.random() < 0.7:
        arguments["config_name" if function == NAMES[1] else "name"] = chance.choice(layout.strip("!"))
    choices = [
        {},
        {},
        {"data_files": "a/train.jsonl"},
        {"data_files": {"one": "b/*.jsonl", "two": ["a/test.jsonl"]}},
    ]
    arguments.update(chance.choice(choices + [{"data_dir": "a"}] * (function != NAMES[0])))
    if function == "load_dataset":
        arguments["split"] = chance.choice([None, None, "train", "train[1:3]", ["train[:50%]", "train[-1:]"]])
    return function, arguments


NAMES = ("get_dataset_config_names", "get_dataset_split_names")


@pytest.mark.parametrize(
    "seeds",
    [pytest.param(range(3), marks=pytest.mark.brief), pytest.param(range(3, 40), marks=pytest.mark.long)],
)
def test_generated_calls_give_offline_what_they_last_gave_online(jobs, seeds):
    def push(path):
        if "/push/" in path:
            reference, layout, seed = path.split("/")[-3:]
            repository.push(generate_files(random.Random(seed), layout.strip("-")), reference)
            return 200, {}

    repository, calls = hub.Repository(), []
    for seed in seeds:
        chance = random.Random(seed)
        layout = ["", "ab!", "a", "ab"][seed % 4] if release() >= (2, 14) else ""
        some = [(str(seed), *generate_call(chance, layout)) for _ in range(8)]
        pushes = [("", "push", f"{ref}/{layout or '-'}/{chance.random()}") for ref in ("v1", "main", "main")]
        calls += [*pushes[:2], *some[:6], pushes[2], *chance.sample(some, 4)]
    with hub.listening(repository, push) as url:
        online = jobs.start(ask, url=url, calls=calls).wait(900).value
    last = {}
    for call, answer in zip(calls, online):
        if call[1] != "push" and not failed(answer):
            last[repr(call).replace("'main'", "None")] = call, answer
    # Calls that differ only in their split share a note, which is of the last of them.
    expected = [(call, answer) for call, answer in last.values() if is_last_of_its_kind(call, calls, online)]
    again = {"url": closed_port(), "calls": [call for call, _ in expected]}
    ways = ["HF_DATASETS_OFFLINE", "HF_HUB_OFFLINE", None]
    stock = jobs.start(ask, stock=True, offline_by=ways[0], **again)
    for way, job in [(way, jobs.start(ask, offline_by=way, **again)) for way in ways]:
        for (call, answer), found in zip(expected, job.wait(900).value):
            assert found == answer, (way, call)
    assert len(expected) >= 3 * len(seeds) and stock.wait(900).value != [answer for _, answer in expected]


def is_last_of_its_kind(call, calls, answers):
    """Whether no later push has been followed by a call that resolves the same arguments anew."""

    def kind(each):
        arguments = {key.replace("config_", ""): value for key, value in each[2].items() if key != "split"}
        function = each[1] if each[1] == "load_dataset" or call[1] != "load_dataset_builder" else call[1]
        function = call[1] if call[1] == "load_dataset_builder" and each[1] != NAMES[0] else function
        return each[0], function, repr(sorted(arguments.items())).replace("'main'", "None")

    own = max(index for index, each in enumerate(calls) if each == call and not failed(answers[index]))
    pushed = next((index for index in range(own, len(calls)) if calls[index][1] == "push"), len(calls))
    return not any(each[1] != "push" and kind(each) == kind(call) for each in calls[pushed:])


def load(**arguments):
    return "cache", "load_dataset", {"split": "train", **arguments}


def numbers(answers):
    return [answer["error"] if failed(answer) else answer[0]["x"] for answer in answers]


@pytest.fixture
def site(jobs):
    """A Hub whose `main` has 1 and 2, and whose `v1` has 0. Its `refusal` can be set."""

    class Site:
        repository, refusal = hub.Repository({"train.jsonl": rows(1), "train-2.jsonl": rows(2)}), None

        def online(self, *calls, **options):
            return jobs.run(ask, url=url, calls=calls, **options)

        def offline(self, *calls, **options):
            return jobs.run(ask, url=closed_port(), calls=calls, offline_by="HF_DATASETS_OFFLINE", **options)

    made = Site()
    made.folder = jobs.folder
    made.repository.push({"train.jsonl": rows(0)}, "v1")
    with hub.listening(made.repository, lambda path: made.refusal) as url:
        made.url = url
        yield made


def test_online_a_note_hides_no_newer_revision_and_answers_no_refusal(site):
    calls = [load(data_files="train.jsonl"), ("cache", NAMES[1], {"data_files": "train.jsonl"})]
    site.online(*calls)
    site.repository.push({"train.jsonl": rows(5)})
    assert numbers(site.online(calls[0]).value) == numbers(site.offline(calls[0]).value) == [[5]]
    for site.refusal in ((401, {"X-Error-Code": "RepoNotFound"}), (403, {"X-Error-Code": "GatedRepo"})):
        stock, patched = (
            [each.get("error") for each in site.online(*calls, stock=s).value] for s in (True, False)
        )
        assert patched == stock and all(stock)


def test_a_revision_that_was_only_looked_at_does_not_take_the_place_of_the_rows(site):
    site.online(load())
    site.repository.push({"train.jsonl": rows(5)})
    calls = [("cache", "load_dataset_builder", {}), load()]
    shown = site.online(calls[0]).value
    builder, *loaded, splits = site.offline(*calls, ("cache", NAMES[1], {})).value
    assert site.offline(("cache", "as_dataset", {})).value == loaded
    assert splits == ["train"] or release() < (2, 16)  # as on stock
    assert [builder] == shown and sorted(numbers(loaded)[0]) == [1, 2]


def test_notes_hold_no_secret_and_are_passed_over_if_torn_or_orphaned(site, jobs):
    host = site.url.replace("127.0.0.1", "localhost")  # so that it is taken for any other server
    address = f"{host}/datasets/{hub.ID}/resolve/v1/train.jsonl?signature=secret"
    token = {"token" if release() >= (2, 14) else "use_auth_token": "hf_secret"}
    calls = [load(path="json", data_files=address), load(data_files="train.jsonl", **token)]
    mask = os.umask(0o077)
    try:
        online = site.online(*calls).value
    finally:
        os.umask(mask)
    notes = list((jobs.folder / "cache" / NOTES).rglob("*.json"))
    assert len(notes) == 4 and not any("secret" in f"{note} {note.read_text()}" for note in notes)
    assert not any(
        path.stat().st_mode & 0o077 for note in notes for path in (note, note.parent, note.parent.parent)
    )
    assert numbers(online) == [[0], [1]] and site.offline(*calls).value == online

    subprocess.run(["rm", "-r", os.path.dirname(online[0][3][0]["filename"])], check=True)
    for note in notes:
        if "json/" not in note.read_text().partition('"folder": ')[2][:6]:
            note.write_text(note.read_text()[:-5])
    patched, stock = (
        site.offline(calls[0], load(data_files="*n.jsonl"), stock=s).value for s in (False, True)
    )
    assert numbers(patched) == numbers(stock) and all(map(failed, patched))
    assert "could not" not in site.offline(calls[1]).output


@pytest.mark.brief
def test_a_cache_of_stocks_is_used_only_where_one_entry_can_be_meant(site):
    site.online(load(), stock=True)
    calls = [load(), load(data_files="train-2.jsonl"), load(revision="v1")]
    ended, stock = site.offline(*calls), site.offline(*calls, stock=True).value
    assert sorted(numbers(ended.value)[0]) == [1, 2] and numbers(ended.value)[1:] == numbers(stock)[1:]
    assert "the cache has " in ended.value[1]["message"] and "once online" in ended.value[1]["message"]
    assert ended.output.count("may be another revision's") == (not failed(stock[2]))

    site.online(load(revision="v1"), load(data_files="train-2.jsonl"), stock=True)
    ours, stock = (numbers(site.offline(*calls, stock=each).value) for each in (False, True))
    assert ours[0] == stock[0] and ours[2] == stock[2]
    infos = [json.loads(path.read_text()) for path in site.folder.rglob("dataset_info.json")]
    assert ours[1] == ([2] if all(info.get("download_checksums") for info in infos) else stock[1])


def test_many_ranks_load_from_a_read_only_cache(site, jobs):
    calls = [load(revision="v1"), load(data_files="train-2.jsonl"), ("cache", NAMES[1], {})]
    online, cache = site.online(*calls, ranks=3).value, jobs.folder / "cache"
    if subprocess.run(["mount", "-o", "bind,ro", cache, cache], capture_output=True).returncode:
        pytest.skip("needs to mount a folder read-only")
    try:
        assert site.offline(*calls, ranks=6).value == online[:1] * 6 and numbers(online[0][:2]) == [[0], [2]]
    finally:
        subprocess.run(["umount", "-l", cache], check=True)


@needs("datasets", 2, 16)
def test_a_stream_comes_from_the_noted_revision(site):
    site.online(load(revision="v1"), load())
    site.repository.push({"train.jsonl": rows(5)})
    site.online(load(name="default"), load(streaming=True))
    streams = [load(revision="v1", streaming=True), load(streaming=True)]
    assert site.offline(*streams).value == [[{"x": 0}], [{"x": 5}]]


SCRIPT = """
import datasets

class Numbers(datasets.GeneratorBasedBuilder):
    def _info(self):
        return datasets.DatasetInfo(features=datasets.Features(x=datasets.Value("int64")))

    def _split_generators(self, manager):
        return [datasets.SplitGenerator("train")]

    def _generate_examples(self):
        yield from enumerate([{{"x": {0}}}] * ({0} + 1))
"""


@pytest.mark.skipif(release() >= (4,), reason="runs no script")
def test_each_revision_of_a_script_gives_its_own_rows(site):
    for number, reference in enumerate(("v1", "main")):
        site.repository.push({"numbers.py": SCRIPT.format(number).encode()}, reference)
    trust = {"trust_remote_code": True} if release() >= (2, 16) else {}
    calls = [load(revision="v1", **trust), load(**trust)]
    home = {"env": {"HF_MODULES_CACHE": str(site.folder / "modules")}}
    online = site.online(*calls, **home).value
    assert numbers(online) == [[0], [1, 1]] != numbers(site.offline(*calls, stock=True, **home).value)
    ways = [[], [""], *[["", "out"]] * (release() >= (2, 5))]
    builders = [("cache", "as_dataset", {"options": {"revision": "v1", **trust}, "to": to}) for to in ways]
    found = site.offline(*calls, *builders, **home).value
    assert found[:4] == [*online, online[0], online[0]]
    assert all("/out/" in exported[3][0]["filename"] for exported in found[4:])


@needs("datasets", 2, 14)
def test_a_local_file_that_has_changed_is_loaded_anew_by_any_name(site):
    file = site.folder / "rows.jsonl"
    calls = [load(path="json", data_files=f"local://{file}"), load(data_files=str(file))]
    file.write_bytes(rows(1))
    site.online(*calls)
    file.write_bytes(rows(22))
    assert not (site.folder / "cache" / NOTES).exists() and numbers(site.offline(calls[0]).value) == [[22]]


@needs("datasets", 2, 16)
@pytest.mark.parametrize("later", [{"stock": True}, {"name": "default"}], ids=["by stock", "by name"])
def test_a_note_gives_no_older_rows_than_stock_would(site, later):
    site.online(load())
    site.repository.push({"train.jsonl": rows(5)})
    site.online(load(name=later.get("name")), stock="stock" in later)
    assert numbers(site.offline(load()).value) == numbers(site.offline(load(), stock=True).value) == [[5]]


@needs("datasets", 2, 16)
def test_a_note_holds_against_an_entry_that_was_there_or_for_a_commit_and_says_so(site):
    commit = site.repository.references["main"]
    site.online(load(revision=commit))
    site.online(load(revision="v1"), stock=True)
    site.online(load())
    ended = site.offline(load(), load(revision=commit))
    assert [sorted(each) for each in numbers(ended.value)] == [[1, 2]] * 2
    assert numbers(site.offline(load(), stock=True).value) == [[0]]
    assert ended.output.count("offline-cache changes the offline load of someone/numbers") == 1


@needs("datasets", 2, 16)
def test_a_note_is_read_where_a_proxy_refuses_the_hub(site, jobs):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    def job(folder, proxy):
        os.environ.update(HF_HUB_OFFLINE="0", HF_DATASETS_OFFLINE="0", https_proxy=proxy, no_proxy="")
        os.environ["HF_ENDPOINT"] = "https://127.0.0.1:1"
        time.sleep = lambda seconds: None
        import datasets

        try:
            return datasets.load_dataset(hub.ID, split="train", cache_dir=str(folder / "cache"))[:]["x"]
        except ValueError:
            return "ValueError"

    configs = [{"config_name": name, "data_files": f"{name}.jsonl"} for name in "ab"]
    configs[0]["default"] = True
    card = f"---\n{json.dumps({'configs': configs})}\n---\n"
    site.repository.push({"a.jsonl": rows(1), "b.jsonl": rows(8), "README.md": card.encode()})
    site.online(load(), load(name="b"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert jobs.run(job, proxy=f"http://127.0.0.1:{server.server_port}").value == [1]
        finally:
            server.shutdown()


def test_two_calls_share_a_key_only_if_their_arguments_are_equal():
    import datasets  # noqa: F401
    from pyarrow import array

    from hfpatch._fixes.hub.notes import Notes

    def key(value):
        return Notes({"path": hub.ID, "option": value})._key

    long = [array([*range(50), middle, *range(50)]) for middle in (1, 1, 2)]
    assert key(long[0]) == key(long[1]) != key(long[2]) and key({1, 9}) == key({9, 1}) != key([1, 9])


@needs("datasets", 2, 16)
def test_the_infos_of_a_dataset_need_no_more_configs_than_on_stock(site):
    configs = [{"config_name": name, "data_files": "train.jsonl"} for name in ("default", "b")]
    card = f"---\n{json.dumps({'configs': configs})}\n---\n"
    site.repository.push({"train.jsonl": rows(1), "README.md": card.encode()})
    names = ("cache", NAMES[0], {})
    site.online(names, load())
    found = site.offline(names, ("cache", "get_dataset_infos", {})).value
    assert found[0] == ["default", "b"] and list(found[1]) == ["default"]


def test_an_option_of_none_is_another_call_than_one_without_it(site):
    site.repository.push({"train.csv": b"x\n1\n"})
    online = site.online(load(), load(header=None)).value
    assert online[0][2] != online[1][2] and site.offline(load(), load(header=None)).value == online


@needs("datasets", 2, 14)
def test_a_builder_that_cannot_be_hashed_builds(jobs):
    def job(folder):
        import datasets

        class Numbers(datasets.GeneratorBasedBuilder):
            __hash__ = None

            def _info(self):
                return datasets.DatasetInfo()

            def _split_generators(self, manager):
                return [datasets.SplitGenerator("train")]

            def _generate_examples(self):
                yield 0, {"x": 1}

        (builder := Numbers(cache_dir=str(folder))).download_and_prepare()
        return builder.as_dataset("train")[:]

    assert jobs.both(job) == [{"x": [1]}] * 2


@needs("datasets", 2, 14)
def test_a_noted_entry_does_not_leave_another_config_as_the_only_one(site):
    configs = [{"config_name": name, "data_files": f"{name}.jsonl"} for name in ("default", "b")]
    card = f"---\n{json.dumps({'configs': configs})}\n---\n"
    site.repository.push({"default.jsonl": rows(1), "b.jsonl": rows(8), "README.md": card.encode()})
    site.online(load(name="b"), stock=True), site.online(load(name="default"))
    assert numbers(site.offline(load()).value) == numbers(site.offline(load(), stock=True).value) != [[8]]


@needs("datasets", 2, 16)
def test_an_output_dir_gets_the_rows_of_the_last_builder(site):
    export = ("cache", "as_dataset", {"to": ["out"]})
    site.online(load())
    site.repository.push({"train.jsonl": rows(5)})
    assert numbers(site.online(load(name="default"), export).value) == [[5], [5]]
    assert numbers(site.offline(export).value) == [[5]]


def test_asking_for_split_names_does_not_change_the_noted_builder(site):
    builder = ("cache", "load_dataset_builder", {})
    shown = site.online(builder).value
    site.repository.push({"train.jsonl": rows(5)})
    site.online(("cache", NAMES[1], {}))
    assert site.offline(builder).value == shown


@pytest.mark.skipif(release() >= (4,), reason="runs no script")
def test_a_scripts_stream_is_of_the_noted_revision_and_its_rows_outlast_the_script(site):
    for number, reference in enumerate(("v1", "main")):
        site.repository.push({"numbers.py": SCRIPT.format(number).encode()}, reference)
    trust = {"trust_remote_code": True} if release() >= (2, 16) else {}
    calls = [load(revision="v1", **trust), load(**trust)]
    home = {"env": {"HF_MODULES_CACHE": str(site.folder / "modules")}}
    online = site.online(*calls, **home).value
    assert site.offline(load(revision="v1", streaming=True, **trust), **home).value == [[{"x": 0}]]
    assert site.offline(*calls).value == online  # with an empty cache of modules


def test_an_older_builder_that_prepares_late_does_not_bring_its_revision_back(site, jobs):
    def job(folder, url):
        import urllib.request

        datasets = hub.reach(url)
        datasets.config.HF_DATASETS_CACHE = folder / "cache"
        older = datasets.load_dataset_builder(hub.ID)
        urllib.request.urlopen(f"{url}/api/datasets/push").close()
        datasets.load_dataset(hub.ID)
        older.download_and_prepare()

    def push(path):
        if path.endswith("/push"):
            site.repository.push({"train.jsonl": rows(5)})
            return 200, {}

    with hub.listening(site.repository, push) as url:
        jobs.run(job, url=url)
    assert numbers(site.offline(load()).value) == [[5]]
