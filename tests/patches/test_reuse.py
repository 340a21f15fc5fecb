"""A proven map is computed once over ranks, reruns and scripts, and again after any change."""

import argparse
import json
import os
import pathlib
import shutil
import sys
import textwrap
import uuid

import pytest
from jobs import earlier_release, needs, release

from hfpatch._commands import cli
from hfpatch._commands.scenarios import fingerprints, harness

pytestmark = pytest.mark.slow

# `run(rank)` maps under another fingerprint for each rank, and gives the result and the rows computed for it.
START = """
import hfpatch, argparse, datasets, errno, json, os, pathlib, shutil, sys
from hfpatch._commands.scenarios import harness
folder = pathlib.Path({folder!r})
data = harness.numbers(folder)
place = folder / "numbers"

def run(rank, cut=7, data=data, **options):
    args = argparse.Namespace(cut=cut, local_rank=rank)
    count = lambda batch: harness.tally(folder / "rows", len(batch["x"]))
    work = harness.watched("work", count, lambda batch: {{"y": [x % args.cut for x in batch["x"]]}})
    before = harness.tally(folder / "rows", 0)
    mapped = data.map(work, batched=True, **options)
    assert list(mapped["y"]) == [x % cut for x in data["x"]]
    return mapped, harness.tally(folder / "rows", 0) - before

def work_of(*arguments, **options):
    return run(*arguments, **options)[1]

def file_of(mapped):
    return pathlib.Path(mapped.cache_files[0]["filename"])
"""


def script(jobs, body, **options):
    return jobs.run(START.format(folder=str(jobs.folder)) + textwrap.dedent(body), **options)


@pytest.mark.brief
@pytest.mark.parametrize("num_proc", [None, 2])
def test_a_pipeline_is_computed_once_and_has_stocks_fingerprints_and_names(jobs, num_proc):
    def job(folder, run, num_proc):
        import datasets

        class Job:
            def __init__(self):
                self.width, self.run = 5, uuid.UUID(int=run)

            def mapped(self, data):
                return data.map(counted(lambda row: {"z": row["y"] % self.width}), num_proc=num_proc)

        def counted(function):
            return harness.watched("steps", lambda _: harness.tally(f"rows{run}"), function)

        if run == 1:
            harness.numbers(folder)
        data, args = (
            datasets.load_from_disk(str(folder / "numbers")),
            argparse.Namespace(cut=7, local_rank=run),
        )
        keep = counted(lambda row: "abcz"[row["x"] % 4] in {"a", "b", "c", "d", "e", "f", "g", "h"})
        steps = [data.filter(keep, num_proc=num_proc)]
        steps.append(steps[-1].train_test_split(0.5, seed=0)["train"])
        steps.append(steps[-1].map(counted(lambda row: {"y": row["x"] % args.cut}), num_proc=num_proc))
        steps.append(Job().mapped(steps[-1]))
        names = [[os.path.basename(file["filename"]) for file in step.cache_files] for step in steps]
        return harness.tally(f"rows{run}", 0), [[step[:], step._fingerprint] for step in steps], names

    def runs(side):
        options = {"stock": side == "stock", "folder": jobs.folder / "one", "num_proc": num_proc}
        found = [jobs.run(job, run=run, env={"PYTHONHASHSEED": str(run)}, **options).value for run in (1, 2)]
        (jobs.folder / "one").rename(jobs.folder / side)
        return list(zip(*found))

    stock, patched = runs("stock"), runs("patch")
    assert (stock[0], patched[0]) == ((420, 420), (420, 0))
    assert patched[1:] == stock[1:]


def test_one_function_in_two_scripts_is_computed_once(jobs):
    (jobs.folder / "prepare.py").write_text("def double(row): return {'y': 2 * row['x']}")

    def job(folder, modules):
        sys.path.insert(0, modules)
        import prepare

        def double(row):
            return {"y": 2 * row["x"]}

        data = harness.numbers(folder)
        for function in (prepare.double, double):
            mapped = data.map(harness.watched("scripts", lambda _: harness.tally("rows"), function))
        return mapped[9]["y"], harness.tally("rows", 0)

    assert jobs.both(job, modules=str(jobs.folder)) == [[18, 480], [18, 240]]


@pytest.mark.brief
@pytest.mark.parametrize("num_proc", [None, 4])
def test_ranks_with_other_fingerprints_take_one_lease_and_split_the_shards(jobs, num_proc):
    def job(folder, num_proc):
        def rank(number):
            def count(batch):
                harness.gather(folder / "began", 2, 2)
                harness.tally(folder / f"rows{number}", len(batch["x"]))

            args = argparse.Namespace(cut=7, local_rank=number)
            work = harness.watched("ranks", count, lambda batch: {"y": [x % args.cut for x in batch["x"]]})
            mapped = data.map(work, batched=True, num_proc=num_proc)
            return list(mapped["y"]) == [x % 7 for x in range(240)], mapped._fingerprint

        data = harness.numbers(folder)
        rights, names = zip(*harness.ranks(2, rank))
        return (
            rights,
            len(set(names)),
            sorted(harness.tally(folder / f"rows{number}", 0) for number in (0, 1)),
        )

    stock, patched = jobs.both(job, num_proc=num_proc, env={"HFPATCH_MAX_WORKERS": "1"})
    assert stock == [[True, True], 2, [240, 240]] and patched[:2] == stock[:2] and sum(patched[2]) == 240
    assert min(patched[2]) > 0 or not num_proc or release() < (2, 10)


@needs("transformers")
@pytest.mark.brief
def test_a_reused_map_leaves_its_tokenizer_as_a_computed_one_would(jobs):
    def job(folder):
        def rank(number):
            args, tokenizer = argparse.Namespace(cut=3, local_rank=number), fingerprints.tokenizer()

            def encode(row):
                tokenizer("a b a b a b a b")  # It notes that it has warned of the length.
                return tokenizer("a b a b a", truncation=True, max_length=args.cut, padding="max_length")

            data.map(harness.watched("encode", lambda _: harness.tally(folder / "rows"), encode))
            return tokenizer.backend_tokenizer.truncation, data.map(lambda row: tokenizer("a"))._fingerprint

        data = harness.numbers(folder, 4)
        return [rank(0), rank(1)], harness.tally(folder / "rows", 0)

    stock, patched = jobs.both(job)
    assert patched[0] == stock[0] and stock[0][1][0]["max_length"] == 3 and (stock[1], patched[1]) == (8, 4)


@needs("transformers")
@pytest.mark.parametrize("encodes", [False, True])
def test_a_reused_map_sets_its_tokenizer_only_if_the_computed_one_did(jobs, encodes):
    def job(folder, encodes):
        def rank(length):
            args, tokenizer = argparse.Namespace(encodes=encodes, rank=length), fingerprints.tokenizer()
            tokenizer("a b", truncation=bool(length), max_length=length)

            def work(_):
                return {"y": str(tokenizer("a")["input_ids"]) if args.encodes else tokenizer.decode([1])}

            data.map(harness.watched("decode", lambda _: harness.tally(folder / "rows"), work))
            return tokenizer.backend_tokenizer.truncation

        data = harness.numbers(folder, 1)
        return [rank(None), rank(2)], harness.tally(folder / "rows", 0)

    stock, patched = jobs.both(job, encodes=encodes)
    assert patched == [stock[0], 1] and (stock[0][1] is None) == encodes


@needs("transformers", 4, 42)
@pytest.mark.parametrize("has_warned", [False, True])
def test_a_reused_map_leaves_the_warnings_and_the_flag_that_a_computed_one_would(jobs, has_warned):
    def job(folder, has_warned):
        def rank(number):
            args, tokenizer = argparse.Namespace(cut=3, rank=number), fingerprints.tokenizer()
            if has_warned and not number:
                tokenizer("a b a b a b a b")

            def work(_):
                tokenizer("a b a b a b a b"), tokenizer("a", max_length=args.cut)
                return tokenizer.pad(tokenizer(["a"], split_special_tokens=True))

            data.map(work)
            return list(tokenizer.deprecation_warnings), tokenizer.backend_tokenizer.encode_special_tokens

        data = harness.numbers(folder, 1)
        return [rank(0), rank(1)]

    stock, patched = jobs.both(job, has_warned=has_warned)
    assert patched == stock and stock[1][0]


@pytest.mark.parametrize("is_large", [False, True])
def test_any_change_to_the_work_or_its_input_computes_it_again(jobs, is_large):
    body = """
        if IS_LARGE:  # The file is too large to be digested, so it counts by its version.
            place = folder / "large"
            rows = {"x": list(range(240)), "text": ["a" * 50_000] * 240}
            datasets.Dataset.from_dict(rows).save_to_disk(str(place))
            data = datasets.load_from_disk(str(place))
        ranks = iter(range(99))
        def again(data=data, **options):
            return work_of(next(ranks), data=data, **options)
        assert [again(), again(), again(desc="other")] == [240, 0, 0]
        assert [again(cut=8), again(batch_size=7), again(load_from_cache_file=False)] == [240] * 3
        selections = range(9), range(1, 10), range(9), [2, 1], [1, 2]
        assert [again(data.select(rows)) for rows in selections] == [9, 9, 0, 2, 2]
        assert again(data.with_format("numpy")) == 240
        import pyarrow
        pyarrow.__version__ += ".1"
        assert [again(), again()] == [240, 0]

        # Other rows are put in the file's place, with its size and time.
        path = file_of(data)
        status, old = path.stat(), path.read_bytes()
        path.unlink()
        path.write_bytes(old.replace((201).to_bytes(8, "little"), (202).to_bytes(8, "little")))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert again(datasets.load_from_disk(str(place))) == 240
        sys.modules["hfpatch._caches.mapped_files"].replaced.clear()  # as in a later process
        later = datasets.load_from_disk(str(place))
        assert [again(later), again(later)] == [240 * IS_LARGE, 0]
    """
    script(jobs, body.replace("IS_LARGE", str(is_large)))


def test_a_stale_torn_or_foreign_entry_is_passed_over(jobs):
    body = """
        def spoil(edit):
            for path in [*place.glob("cache-*"), *place.glob(".*")]:
                path.unlink()
            file = file_of(run(0)[0])
            [entry] = place.glob(".*")
            edit(entry, file)
            return work_of(1), work_of(2)

        def rewritten(**fields):
            return lambda entry, _: entry.write_text(json.dumps({**json.loads(entry.read_text()), **fields}))

        def replace(entry, file):
            os.replace(file_of(run(9, cut=2)[0]), file)

        def outside(entry, file):
            file.rename(folder / file.name)
            rewritten(file=f"../{file.name}")(entry, file)

        assert spoil(lambda *_: None) == (0, 0)
        edits = [lambda _, file: file.unlink(), lambda _, file: os.truncate(file, 500), replace, outside]
        edits += [lambda entry, _, size=size: os.truncate(entry, size) for size in (0, 40)]
        edits += [rewritten(version=2), rewritten(key="map-0"), rewritten(file_version=7)]
        edits += [rewritten(file=None), lambda entry, _: entry.write_text("[]")]
        edits += [lambda entry, _: (entry.unlink(), os.mkfifo(entry))]
        edits += [lambda entry, _: os.chown(entry, 1001, 1001)] * (os.geteuid() == 0)
        assert [spoil(edit) for edit in edits] == [(240, 0)] * len(edits)
    """
    assert "could not" not in script(jobs, body).output


def test_the_entry_has_format_1(jobs):
    script(jobs, "run(0)")
    [entry], [file] = (list(jobs.folder.glob(f"numbers/{start}*")) for start in (".", "cache-"))
    status = file.stat()
    assert entry.stat().st_mode == status.st_mode and json.loads(entry.read_text()) == {
        "version": 1,
        "key": entry.name[1 : -len(".hfpatch-key")],
        "file": file.name,
        "file_version": [status.st_ino, status.st_size, status.st_mtime_ns],
        "notes": [],
    }


@needs("datasets", 2, 10)
def test_cleaning_up_keeps_its_meaning(jobs):
    body = """
        first, second = run(0)[0], run(1)[0]
        assert file_of(first) != file_of(second) and file_of(first).samefile(file_of(second))
        assert second.cleanup_cache_files() == 1 and work_of(2) == 0  # It lives on under the second name.
        assert data.cleanup_cache_files() == 2 and not list(place.glob(".*")) and work_of(3) == 240
    """
    script(jobs, body)


@needs("datasets", 2, 10)
def test_prune_takes_all_names_of_a_result_and_clean_takes_only_stale_entries(jobs, capsys):
    def command(*words):
        cli.main([words[0], str(jobs.folder), "--json", *words[1:]])
        return json.loads(capsys.readouterr().out)

    script(jobs, "run(0, num_proc=2), run(1, num_proc=2), file_of(run(0, cut=3)[0]).unlink()")
    place = jobs.folder / "numbers"
    assert [each["kind"] for each in command("clean")["removed"]] == ["entry of a deleted result"]
    assert len(list(place.glob(".*"))) == 2 and command("prune", "--unused-days", "1")["results"] == []
    size = sum(path.stat().st_size for path in place.glob("cache-*")) // 2
    for path in place.glob("cache-*"):
        os.utime(path, (10**9, 10**9))
    [result] = command("prune", "--unused-days", "1", "--yes")["results"]
    assert (len(result["files"]), result["bytes"]) == (4, size) and not [
        *place.glob("cache-*"),
        *place.glob(".*"),
    ]


@pytest.mark.parametrize("num_proc", [None, 2])
def test_without_hard_links_a_result_is_copied_with_stocks_bytes(jobs, num_proc):
    body = f"""
        def refuse(*_):
            raise OSError(errno.EPERM, "no hard links")
        os.link = refuse
        sys.modules["hfpatch._caches.tables"]._SMALL_BYTES = -(2**20)  # All count as large.
        (first, _), (second, work) = run(0, num_proc={num_proc}), run(1, num_proc={num_proc})
        assert work == 0 and not file_of(first).samefile(file_of(second))
        assert [work_of(2, cut=3, data=each) for each in (first, second)] == [240, 0]
        copied = file_of(second).read_bytes(), file_of(second).stat().st_mode
        data.cleanup_cache_files(), hfpatch.deactivate()
        stocks = file_of(run(1, num_proc={num_proc})[0])
        assert stocks == file_of(second) and copied == (stocks.read_bytes(), stocks.stat().st_mode)
    """
    script(jobs, body)


@pytest.mark.brief
def test_a_map_that_changes_nothing_the_second_time_has_stocks_fingerprint(jobs):
    def job(folder):
        os.chdir(folder)
        steps = [harness.numbers(pathlib.Path("."))]
        for _ in range(3):
            steps.append(steps[-1].map(lambda row: {"x": abs(row["x"])}))
        return len({each._fingerprint for each in steps}), len(
            {each.cache_files[0]["filename"] for each in steps}
        )

    assert jobs.both(job) == [[4, 4]] * 2


@pytest.mark.brief
def test_reading_an_input_in_memory_for_its_key_leaves_its_hash_alone(jobs):
    def job(folder):
        import datasets

        rows = {"s": [[{"a": number}] for number in range(7)]}
        datasets.Dataset.from_dict(rows).save_to_disk(str(folder / "rows"))
        saved = datasets.load_from_disk(str(folder / "rows"))
        joined = datasets.concatenate_datasets(
            [saved, datasets.Dataset.from_dict(rows, features=saved.features)]
        )
        names = [joined.map(lambda row, n=n: {"y": n})._fingerprint for n in (1, 2)]
        shutil.rmtree(folder / "rows")
        return names

    assert jobs.run(job).value == jobs.run(job, stock=True).value


def test_a_reused_result_has_the_mode_of_its_own_umask(jobs):
    body = """
        os.umask(0o027), run(0), os.umask(0o002)
        mapped, work = run(1)
        assert (work, file_of(mapped).stat().st_mode & 0o777) == (0, 0o664)
    """
    script(jobs, body)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to give up the right to write")
def test_a_result_in_a_read_only_cache_is_copied_to_the_users_own(jobs):
    body = """
        from hfpatch._commands.scenarios import backports
        run(0), backports.obey_modes(), place.chmod(0o555)
        mapped, work = run(1)
        place.chmod(0o755)
        assert work == 0 and file_of(mapped).parent != place
    """
    script(jobs, body)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to become other users")
@pytest.mark.parametrize(
    ("mode", "umask", "work"),
    [(0o755, 0o022, 0), (0o777, 0o022, 0), (0o777, 0o077, 240), (0o1777, 0o022, 240)],
)
def test_a_second_user_reuses_what_it_may_read_and_trust(jobs, mode, umask, work):
    body = f"""
        def as_user(number):
            os.setgid(number), os.setuid(number), os.umask({umask})
            datasets.config.HF_DATASETS_CACHE = folder / f"cache of {{number}}"
            return work_of(number), work_of(number + 10)

        work_of(0, cut=2), work_of(1, cut=2)  # Other users may not be able to import.
        for path in (folder.parent, folder, folder / "rows"):
            path.chmod(path.stat().st_mode | 0o777)
        os.chown(place, 1001, 1001), place.chmod({mode})
        seen = [harness.ranks(1, lambda _: as_user(number))[0] for number in (1001, 1002)]
        assert seen == [(240, 0), ({work}, 0)], seen
    """
    script(jobs, body)


def test_a_result_is_not_filed_if_the_run_has_changed_its_key(jobs):
    body = """
        def fill(rank):
            args, tables = argparse.Namespace(step=1, local_rank=rank), [{}]
            data.map(lambda row: {"y": tables[0].setdefault(row["x"] * args.step, 1)})
            return len(tables[0])
        assert [fill(0), fill(1)] == [240, 240] and not list(place.glob(".*"))
    """
    assert "the function has changed tables" in script(jobs, body, env={"HFPATCH_LOG": "info"}).output


@pytest.mark.parametrize("variables", [{"HFPATCH_SHARE": "off"}, {"HFPATCH_DISABLE": "stable-fingerprint"}])
def test_off_means_off(jobs, variables):
    script(
        jobs, "assert [work_of(0), work_of(1)] == [240, 240] and not list(place.glob('.*'))", env=variables
    )


@pytest.mark.parametrize("num_proc", [None, 2])
def test_reuse_needs_no_other_patch(jobs, num_proc):
    from hfpatch._table import PATCHES

    others = ",".join(name for name in PATCHES if not name.startswith(("stable-", "newer-")))
    body = f"assert [work_of(rank, num_proc={num_proc}) for rank in (0, 1)] == [240, 0]"
    script(jobs, body, env={"HFPATCH_DISABLE": others})


@pytest.mark.parametrize("first", ["old", "new"])
def test_a_job_of_0_3_0_that_writes_the_same_name_takes_turns_to_publish(jobs, first):
    def job(folder, turn):
        import datasets

        def meet(_):
            harness.gather(os.environ["MEETING"], 2, 60)

        harness.wait_until(lambda: turn == 0 or list(folder.glob("numbers/.*lease")))
        data = datasets.load_from_disk(str(folder / "numbers"))
        import logging

        log = logging.getLogger("meeting")
        log.addFilter(meet)
        mapped = data.map(
            lambda batch: log.error("") or {"y": batch["x"]}, batched=True, new_fingerprint="a" * 16
        )
        return sum(mapped["y"]), os.stat(mapped.cache_files[0]["filename"]).st_ino

    script(jobs, "")
    envs = [{"PYTHONPATH": earlier_release("0.3.0", jobs.folder)}, {}][:: 1 if first == "old" else -1]
    meeting = {"MEETING": str(jobs.folder / "meeting")}
    started = [jobs.start(job, turn=turn, env={**env, **meeting}) for turn, env in enumerate(envs)]
    one, other = (each.wait().value for each in started)
    assert one == other and one[0] == 28680
