"""Each decision on sharing by itself. Calls in one process take turns, so nothing is left to chance."""

import functools
import os
import random
import shutil
import tempfile
import time

from jobs import needs

from hfpatch._commands.scenarios import harness

pytestmark = needs("datasets")


def test_each_turn_of_a_holder_and_a_waiter(jobs):
    def job(folder):
        from hfpatch._sharing.leases.lease import Lease

        Lease.has_interrupted_its_holder = lambda _: False  # One thread plays all the ranks.
        from dataclasses import replace

        import datasets

        from hfpatch._caches.sharing import Sharing
        from hfpatch._caches.stock_hashes import StockHashes
        from hfpatch._engine import settings
        from hfpatch._sharing.leases.waiting_room import WaitingRoom

        data, waits, cases = harness.numbers(folder, 2), [], []
        WaitingRoom.wait_for_peers = lambda room, key, extra_seconds: waits.append(extra_seconds > 0)

        class Rank:
            """Its function is trusted, so that it is leased under the file's name and watched as it runs."""

            def __init__(self, /, value=0, decides=True, share="trust", **arguments):
                self.state = state = [value]
                arguments = {"self": data, "function": lambda: (state, os.getpid()), **arguments}
                if not (is_map := arguments["function"] is not None):
                    del arguments["function"]
                self.sharing = Sharing(
                    arguments, replace(settings.current(), share=share), StockHashes(), is_map
                )
                if decides:
                    self.sharing.decide(path)
                self.file = self.sharing.file(path)

            def find(self, *steps, in_worker=False):
                """Each of `steps` is what the other does during one of this one's pauses."""
                steps = list(steps)
                found = self.sharing.find(self.file, in_worker, lambda: [steps.pop(0)()])
                assert not steps
                return found

            def publish(self):
                options = {"dir": os.path.dirname(path), "delete": False}
                file = self.file.create(lambda p: tempfile.NamedTemporaryFile(prefix=p, **options), "")  # noqa: SIM115
                file.write(f"the rows of {self.state}".encode()), file.close()
                self.sharing.publish(self.file, file.name, path)

            def finish(self):
                self.publish(), self.sharing.hand_over(self.file), self.file.close()

            def end(self, succeeded=True):
                """Return its waits for its peers, each as whether it had held them up."""
                waits.clear(), self.file.close(), self.sharing.end(succeeded)
                return list(waits)

        def holder(**options):
            rank = Rank(**options)
            assert rank.find() is False and rank.file.lease.is_taken()
            return rank

        def hidden():
            return sorted(name.rpartition(".")[2] for name in os.listdir(place) if name.startswith("."))

        @cases.append
        def arguments_that_rule_it_out():
            def reason(**arguments):
                sharing = Rank(**arguments).sharing
                assert (sharing.work is None) == (sharing.shared is None)
                return sharing.reason or "shared"

            in_memory = {"self": datasets.Dataset.from_dict({"x": [1]})}
            assert reason() == reason(**in_memory, cache_file_name=path) == "shared"
            assert reason(cache_file_name="bare.arrow") == reason(load_from_cache_file=True) == "shared"
            assert "in memory" in reason(**in_memory) and "in memory" in reason(keep_in_memory=True)
            assert ("missing" in reason(cache_file_name="no/c.arrow")) == (datasets.__version__ < "3")
            assert "is False" in reason(load_from_cache_file=False) and "is off" in reason(share=False)
            assert "generator" in reason(generator=1)
            assert "says nothing" in reason(test_indices_cache_file_name="a")
            datasets.disable_caching()
            assert "disabled" in reason() and reason(load_from_cache_file=True) == "shared"
            assert not Rank().sharing.reads_cache and Rank(load_from_cache_file=True).sharing.reads_cache
            datasets.enable_caching()

        @cases.append
        def pieces_are_a_cache_too():
            os.mkdir(place / ".c.arrow.hfpatch-pieces")
            Rank().sharing.note_missing([path])
            assert hidden() == ["hfpatch-pieces"]
            Rank(load_from_cache_file=False).sharing.note_missing([path])

        @cases.append
        def alone_nothing_is_checked_and_nobody_is_waited_for():
            rank = holder()
            rank.state.append(1), rank.sharing.decide(path), rank.publish(), rank.sharing.hand_over(rank.file)
            assert rank.sharing.key == Rank().sharing.key and hidden() == ["hfpatch-lease"]
            assert rank.sharing.reason is None and rank.sharing.missed == [path] and rank.end() == []

        @cases.append
        def a_waiter_loads_the_holders_file():
            first, second = holder(), Rank()
            assert second.find(list, list, first.finish) is True and second.file.lease.watch is None
            assert first.end() == [False] and second.end(succeeded=False) == []
            assert first.sharing.reason is second.sharing.reason is None

        @cases.append
        def a_waiter_shows_life_once_it_has_a_room():
            Sharing({"self": data}, settings.current(), StockHashes(), True).show_life()
            rank, shown = Rank(), []
            rank.sharing.room(path).show_life = lambda: shown.append(True)
            rank.sharing.show_life()
            assert shown

        @cases.append
        def a_waiter_takes_over_from_a_holder_that_has_failed():
            first, second = holder(), Rank()
            fail = lambda: (first.sharing.hand_over(first.file), first.file.close())  # noqa: E731
            assert second.find(fail) is False and second.file.lease.is_taken()
            assert first.end() == [] and second.sharing.room(path).receipt(path) is None
            second.end()

        @cases.append
        def other_work_is_not_waited_for_and_the_later_file_is_not_shared():
            first, second = holder(), Rank(1)
            assert second.find() is False and second.sharing.reason.endswith(
                "differs from this process in state"
            )
            second.finish(), first.finish()
            assert "has written other rows" in first.sharing.reason and second.end() == first.end() == []

        @cases.append
        def a_holder_that_has_stalled_is_left():
            first, second = holder(), Rank()
            second.file.lease.holder._timing = replace(settings.current(), stall_seconds=0.01)
            assert second.sharing.find(second.file, False) is False and "no progress" in second.sharing.reason
            first.end(), second.end()

        def declined(change, notice, words):
            first, second, third = holder(), Rank(), Rank()

            def third_comes():
                assert third.find(lambda: (change(first), notice(first))) is False

            assert second.find(third_comes) is False and words in first.sharing.reason
            assert all("has run the function" in rank.sharing.reason for rank in (second, third))
            assert not first.file.lease.is_taken() and not (place / ".c.arrow.hfpatch-lease").exists()
            first.sharing.note_progress(first.file, has_written=True)
            assert harness.wait_until(
                lambda: "hfpatch-lease" in hidden(), 5
            )  # It guards its files against `clean`.
            assert first.end() == [True] and second.end() == third.end() == []

        def later(rank):
            rank.sharing.note_progress(rank.file, has_written=True)
            assert rank.sharing.reason is None  # The next look is not due yet.
            rank.sharing._next_look = 0
            rank.sharing.note_progress(rank.file, has_written=True)
            assert rank.sharing._next_look > time.monotonic()

        def draws(_):
            random.random()

        for way in (
            (lambda rank: rank.state.append(1), Rank.finish, "has changed state"),
            (lambda rank: rank.state.append(iter("")), Rank.finish, "has changed state"),
            (lambda rank: rank.state.append(1), later, "has changed state"),
            (draws, lambda rank: rank.file.lease.watch(), "generator of random"),
            (draws, Rank.publish, "generator of random"),
            (id, lambda rank: rank.sharing.note_progress(rank.file, False), "returns nothing"),
        ):
            cases.append(functools.partial(declined, *way))

        @cases.append
        def the_heartbeat_takes_no_proof_and_a_reason_stays():
            rank = holder()
            rank.state.append(1), rank.file.lease.watch()
            assert rank.sharing.reason is None
            rank.sharing.refuse("first"), rank.sharing.refuse("second"), random.random()
            assert not rank.sharing.check(rank.file) and not rank.file.lease.is_taken()
            rank.sharing.note_progress(rank.file, has_written=False)
            assert rank.sharing.reason == "first" and rank.end() == []

        @cases.append
        def a_worker_or_a_shuffle_may_change_its_process():
            for rank, in_worker in ((Rank(), True), (Rank(function=None), False)):
                rank.find(in_worker=in_worker), random.random(), rank.state.append(1)
                assert rank.file.lease.watch is None and rank.sharing.check(rank.file)
                rank.end()

        @cases.append
        def a_shard_of_a_running_map_is_a_cache_only_for_the_same_work():
            def cached(*value, **options):
                return Rank(*value, decides=False, **options).sharing.is_cached(path)

            first = Rank(num_proc=2)
            first.sharing.enter_room_for_workers(path, {})
            assert not cached(num_proc=2)
            first.find(in_worker=True), first.finish()
            assert cached(num_proc=2) and cached(1) and not cached(1, num_proc=2)
            os.unlink(next(place.glob(".*waiters/*.receipt")))
            assert cached(1, num_proc=2)
            assert first.end() == [] and "has computed" in first.sharing.reason

        @cases.append
        def a_map_with_workers_is_shared_only_if_each_shard_has_its_receipt():
            Rank(keep_in_memory=True).sharing.enter_room_for_workers(path, {})
            assert not hidden()
            for succeeded, writes, reason in (
                (False, False, ""),
                (True, False, "returns nothing"),
                (True, True, ""),
            ):
                rank = Rank(num_proc=2)
                rank.sharing.enter_room_for_workers(path, {}), rank.sharing.note_missing([path])
                if writes:
                    rank.find(in_worker=True), rank.finish()
                rank.end(succeeded)
                assert (rank.sharing.reason or "").endswith(reason) and bool(rank.sharing.reason) == bool(
                    reason
                )
                assert rank.sharing.missed == [path]

        @cases.append
        def a_file_without_a_lease_is_published_under_a_lock_unless_it_is_trivial():
            for is_trivial, share, locks in (
                (None, "trust", True),
                (True, "trust", False),
                (True, False, True),
            ):
                rank = Rank(share=share)
                rank.sharing.is_trivial = is_trivial or rank.sharing.is_trivial
                rank.publish()
                assert bool(hidden()) == locks
                rank.end()

        for number, case in enumerate(cases):
            (place := folder / str(number)).mkdir()
            path = str(place / "c.arrow")
            case()
            assert not hidden(), case
        return len(cases)

    assert jobs.run(job).value == 19


def test_the_work_has_another_name_whenever_its_rows_could_differ(jobs):
    def job(folder):
        import datasets
        import pyarrow
        from datasets.table import InMemoryTable

        from hfpatch._caches import tables, work
        from hfpatch._sharing.proofs import proof
        from hfpatch._sharing.proofs.evidence import Unproven

        saved = harness.numbers(folder / "a", 4)
        here = str(folder / "a/numbers")

        def named(data=saved, function=None, **arguments):
            data._fingerprint = "set by hand"
            arguments.update(self=data, function=function)
            found = proof.prove(subject := work.subject(arguments))
            return (
                work.obstacle(arguments, subject)
                or found.problem
                or work.named(found, work.of_input(arguments, here))
            )

        def memory(*values):
            return datasets.Dataset.from_dict({"x": list(values)})

        def holding(value):
            return lambda n=0: (value, n)

        def joined(*values):
            return datasets.concatenate_datasets([saved, memory(*values)])

        def added(*values):
            table = saved.data.append_column("y", pyarrow.chunked_array([values]))
            return datasets.Dataset(table.replace_schema_metadata(None))

        def ways():
            yield from ({"data": data} for data in (saved, saved.select([0, 1]), saved.select([1, 2])))
            yield from ({"data": saved.select(rows, keep_in_memory=True)} for rows in ([1, 0], [2, 0]))
            yield from ({"data": make(0, 0, 0, n)} for make in (memory, joined, added) for n in (1, 2))
            yield from ({"data": saved.rename_column("x", name)} for name in "yz")
            yield {"data": saved.cast_column("x", datasets.Value("int64")).with_format("numpy")}
            yield from ({"data": saved.with_transform(holding(n))} for n in (1, 2))
            yield from ({"function": holding(held)} for held in (1, 2))
            yield from ({"function": holding(1), "fn_kwargs": {"n": n}} for n in (1, 2))
            yield from ({"batch_size": n} for n in (1, 2))
            yield from ({"features": datasets.Features(x=datasets.Value(kind))} for kind in ("int8", "int16"))
            yield from ({"num_proc": 2}, {"batch_size": None})
            yield from ({"features": datasets.Features(x=datasets.Value("int8", id=name))} for name in "pq")

        # A large input counts by its file and its steps, and a small one by its contents.
        for tables._SMALL_BYTES in (-(2**20), 2**20):
            first, second = ([named(**way).key for way in ways()] for _ in range(2))
            assert first == second and len(set(first)) == len(first)
            tagged = saved.data.replace_schema_metadata({"a": "b"})
            assert tables.digest(tagged, 4) == tables.digest(saved.data, 4)
            schemas = (pyarrow.schema([("x", kind)]) for kind in ("int8", "int16"))
            assert len({tables.digest(saved.data.cast(schema), 4) for schema in schemas}) == 2
            shutil.copytree(folder / "a", copy := folder / str(tables._SMALL_BYTES))
            assert (named(datasets.load_from_disk(str(copy / "numbers"))) == named()) == (
                tables._SMALL_BYTES > 0
            )

        # What says nothing of the rows does not count.
        assert named(cache_file_name="a", desc="a", new_fingerprint="a") == named(
            desc="b", batch_size=1000, features=None
        )
        assert named(remove_columns={"x": 0, "y": 0}.keys()) == named(remove_columns=["y", "x"])

        # What is not proven.
        assert "not on the list" in named(function=holding(iter("")))
        assert "pandas" in named(saved.with_format("pandas"), holding(1))
        images = datasets.Features(x=[{"a": datasets.Image()}])
        assert "Image" in named(function=holding(1), features=images)
        assert "Own" in named(type("Own", (datasets.Dataset,), {})(saved.data))
        pictures = datasets.Dataset.from_dict({"x": ["a.png"]}).cast_column("x", datasets.Image())
        assert "Image" in named(pictures.with_format("numpy")) and named(pictures).key
        coded = (
            InMemoryTable(pyarrow.table({"x": pyarrow.array([word]).dictionary_encode()})) for word in "ab"
        )
        assert len({tables.digest(each, 1) for each in coded}) == 2
        try:
            words = tables.digest(memory("x" * 2**26, "x" * 99).data, 4)
        except Unproven as reason:
            words = str(reason)
        assert "too much data" in words

        # The words for a difference.
        one, two = (named(function=holding(n)).outline for n in (1, 2))
        parts = proof.prove(proof.Subject(holding(1), {}, {})).parts
        assert work.difference(parts, one, two) == "value"
        assert work.difference(parts, one, one) == "what the function reaches"
        filtering = functools.partial(datasets.arrow_dataset.get_indices_from_mask_function, holding)
        names = [work.function_name(each) for each in (filtering, functools.partial(holding, parts), saved)]
        assert [name.rpartition(".")[2] for name in names] == ["holding", "holding", "Dataset"]

        os.umask(0o022)
        readable = named()
        os.umask(0o077)
        return len(first), named() != readable

    assert jobs.run(job).value == [28, True]
