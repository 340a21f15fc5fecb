"""A save leaves what stock's would, wherever it runs from and whatever else is going on."""

import os
import signal

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import harness

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["run::1", "run[1]", "run*", "a?b"])
def test_a_save_from_a_folder_whose_name_means_something_to_fsspec(jobs, name):
    def job(folder, name):
        import datasets

        (folder / name).mkdir(), (folder / "run").write_text("notes")
        os.chdir(folder / name)
        for rows in (3, 3000):
            datasets.Dataset.from_dict({"x": [1] * rows}).save_to_disk(f"out{rows}")
        found = sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
        return found, (folder / "run").read_bytes().hex()

    stock, patched = jobs.both(job, name=name)
    assert patched == stock and bytes.fromhex(stock[1]) == b"notes"


@pytest.mark.parametrize("splits", [False, True])
def test_a_killed_small_save_leaves_no_folder_for_the_rerun_to_trip_over(jobs, splits):
    def job(folder, splits):
        import datasets
        from datasets.arrow_writer import ArrowWriter

        def save(killed):
            if killed:
                ArrowWriter.finalize = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
            data = datasets.Dataset.from_dict({"x": [1]})
            if splits:
                return datasets.DatasetDict(a=data).save_to_disk(str(folder / "out"))
            return data.save_to_disk(str(folder / "out/a"))

        if not splits:
            (folder / "out").mkdir()
        assert harness.ranks(1, lambda _: save(True)) == ["exit -9"]
        save(False)
        return [
            len(datasets.load_from_disk(str(path))) for path in (folder / "out").iterdir() if path.is_dir()
        ]

    assert jobs.both(job, splits=splits) == [[1], [1]]


def test_a_save_does_not_wait_for_a_job_that_is_suspended_in_one(jobs):
    def job(folder):
        import datasets
        from datasets.arrow_writer import ArrowWriter

        data = datasets.Dataset.from_dict({"x": list(range(3000))})
        if not (pid := os.fork()):
            finalize = ArrowWriter.finalize
            ArrowWriter.finalize = lambda writer: os.kill(os.getpid(), signal.SIGSTOP) or finalize(writer)
            data.save_to_disk(str(folder / "out"))
            os._exit(0)
        os.waitpid(pid, os.WUNTRACED)
        data.save_to_disk(str(folder / "out"))
        rows = len(datasets.load_from_disk(str(folder / "out")))
        os.kill(pid, signal.SIGCONT)
        return rows, os.waitpid(pid, 0)[1], sorted(os.listdir(folder / "out"))

    stock, patched = jobs.both(job)
    assert patched == stock and stock[:2] == [3000, 0]


def test_filtered_rows_are_saved_again_on_a_disk_with_room_for_one_copy(jobs, small_disk):
    def job(folder):
        import datasets

        data = datasets.Dataset.from_dict({"x": ["a" * 2500, "b" * 25_000] * 1000})
        for _ in range(2):  # 2.5 MB of 27, on a disk of 4
            data.filter(lambda row: row["x"][0] == "a").save_to_disk(str(folder / "disk/out"))
        return len(datasets.load_from_disk(str(folder / "disk/out")))

    assert [jobs.run(job, stock=stock).value for stock in (True, False)] == [1000, 1000]


def test_a_save_through_a_folder_that_is_missing_makes_it(jobs):
    def job(folder):
        import datasets

        def save(_):
            datasets.Dataset.from_dict({"x": [1]}).save_to_disk(path := str(folder / "runs/first/../out"))
            return len(datasets.load_from_disk(path))

        return harness.ranks(1, save), sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))

    stock, patched = jobs.both(job)
    assert patched == stock and (stock[0] == [1] or release()[:2] == (2, 14))  # That one fails by itself.


@pytest.mark.parametrize("enable", ["", "map-resume"])
def test_a_signal_handler_can_repeat_the_save_or_the_map_that_it_interrupts(jobs, enable):
    def job(folder):
        import datasets
        from datasets.arrow_writer import ArrowWriter

        def interrupted(call):
            def finalize(writer):
                ArrowWriter.finalize = stock
                signal.signal(signal.SIGTERM, handle)  # as late as can be
                os.kill(os.getpid(), signal.SIGTERM)

            def handle(number, frame):
                del number, frame
                raise SystemExit(len(call()))

            stock, ArrowWriter.finalize = ArrowWriter.finalize, finalize
            call()

        def save():
            data.save_to_disk(str(folder / "out"))
            return datasets.load_from_disk(str(folder / "out")).select(range(7))

        data = harness.numbers(folder, 3000)
        calls = (save, lambda: data.map(dict).select(range(8)))
        return [harness.ranks(1, lambda _, call=call: interrupted(call)) for call in calls]

    assert jobs.both(job, env={"HFPATCH_ENABLE": enable}) == [[["exit 7"], ["exit 8"]]] * 2


def test_splits_of_splits_are_saved(jobs):
    def job(folder):
        import datasets

        inner = datasets.DatasetDict(train=datasets.Dataset.from_dict({"x": [1, 2]}))
        datasets.DatasetDict(en=inner, de=inner).save_to_disk(str(folder / "out"))
        return datasets.load_from_disk(str(folder / "out/de")).num_rows

    assert jobs.both(job) == [{"train": 2}] * 2


def test_a_save_that_a_handler_has_interrupted_holds_no_other_process_up(jobs):
    def job(folder):
        import datasets
        from datasets.arrow_writer import ArrowWriter

        def finalize(writer):
            ArrowWriter.finalize = stock
            os.kill(os.getpid(), signal.SIGTERM)
            return stock(writer)

        def handle(*_):
            (folder / "interrupted").touch()
            assert harness.wait_until((folder / "saved").exists, 30)

        def rank(number):
            if number == 0:
                signal.signal(signal.SIGTERM, handle)
                ArrowWriter.finalize = finalize
            else:
                harness.wait_until((folder / "interrupted").exists)
            data.save_to_disk(str(folder / "out"))
            (folder / "saved").touch()

        data, stock = harness.numbers(folder, 3000), ArrowWriter.finalize
        return harness.ranks(2, rank), len(datasets.load_from_disk(str(folder / "out")))

    assert jobs.both(job) == [[[None, None], 3000]] * 2


@pytest.mark.parametrize("step", ["fsync", "link", "unlink"])
def test_the_jobs_timeout_passes_through_the_publishing_of_a_save(jobs, step):
    def job(folder, step):
        def expire(*_):
            raise TimeoutError("the deadline")

        def interrupted(*arguments, **options):
            if step == "fsync" or str(arguments[0]).endswith(".arrow"):
                setattr(os, step, real)
                signal.raise_signal(signal.SIGALRM)
            return real(*arguments, **options)

        data, real = harness.numbers(folder, 300_000), getattr(os, step)
        signal.signal(signal.SIGALRM, expire)
        setattr(os, step, interrupted)
        return harness.ranks(1, lambda _: data.save_to_disk(str(folder / "out")))

    assert jobs.run(job, step=step).value == ["TimeoutError"]


@needs("datasets", 2, 8)
def test_a_spawned_worker_that_repeats_its_parents_save_does_not_wait_for_it(jobs):
    script = """
        import hfpatch, datasets, multiprocess
        data = datasets.Dataset.from_dict({"x": list(range(3000))})
        if __name__ == "__main__":
            multiprocess.set_start_method("spawn")
        data.save_to_disk("out", num_proc=2 if __name__ == "__main__" else None)
        print("saved by", __name__)
    """
    for job in (jobs.start(script, stock=True), jobs.start(script)):
        assert "saved by __main__" in job.wait(60).output
