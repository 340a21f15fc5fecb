"""A build or a stream that is stuck says where, and one that is only slow or unread says nothing."""

import logging
import re
import sys
import time

import pytest
from jobs import needs

from hfpatch._commands.scenarios import harness

STALL = {"HFPATCH_STALL_SECONDS": "1"}


def job(folder, where, stuck):
    import datasets

    def stuck_here():
        harness.wait_until(lambda: reports, 20 if "hfpatch._pools" in sys.modules else 2)

    def rows(parts=()):
        for number in range(6):
            stuck_here() if stuck and where != "splits" and number == 3 else time.sleep(0.3 * (not stuck))
            yield {"x": number}

    class Numbers(datasets.GeneratorBasedBuilder):
        def _info(self):
            return datasets.DatasetInfo(features=datasets.Features(x=datasets.Value("int64")))

        def _split_generators(self, manager):
            if where == "splits":
                datasets.Dataset.from_dict({"x": [1]}).map(dict)
                stuck_here()
            return [datasets.SplitGenerator("train")]

        def _generate_examples(self):
            return enumerate(rows())

    reports, handler = [], logging.Handler()
    handler.emit = lambda record: reports.append(record.getMessage())
    logging.getLogger("hfpatch").addHandler(handler)
    if where == "stream":
        (folder / "lines.txt").write_text("a\n" * 6)
        source = rows()
        stream = datasets.load_dataset("text", data_files=str(folder / "lines.txt"), streaming=True)["train"]
        for number, _ in enumerate(stream.map(lambda row: next(source))):
            time.sleep(1.6 * (number == 0 and not stuck))  # as a step of training does
    elif where == "generator":
        datasets.Dataset.from_generator(rows, cache_dir=str(folder))
    else:
        Numbers(cache_dir=str(folder)).download_and_prepare()
    return reports


@pytest.mark.parametrize(
    "where",
    [
        "splits",
        pytest.param("rows", marks=pytest.mark.brief),
        pytest.param("generator", marks=needs("datasets", 2, 5)),
        pytest.param("stream", marks=pytest.mark.brief),
    ],
)
def test_a_stuck_one_logs_its_stack_once(jobs, where):
    stock, [report] = jobs.both(job, where=where, stuck=True, env=STALL)
    assert stock == [] and "in stuck_here" in report
    assert f"{'a stream' if where == 'stream' else 'a build'} has reported no progress" in report


@pytest.mark.parametrize("where", ["rows", "stream"])
def test_one_that_moves_or_is_not_being_read_logs_nothing(jobs, where):
    assert jobs.run(job, where=where, stuck=False, env=STALL).value == []


@pytest.mark.brief
def test_a_stream_that_goes_on_is_not_left_as_hung_and_one_that_is_left_open_ends_silently(jobs):
    script = """
        import hfpatch, datasets, time
        open("lines.txt", "w").write("a\\nb\\nc\\n")
        stream = datasets.load_dataset("text", data_files="lines.txt", streaming=True)["train"]
        rows = iter(stream.map(lambda row: time.sleep(1.7 * (row["text"] == "a")) or row))
        next(rows), next(rows), time.sleep(0.6)
    """
    ended = jobs.run(script, env={**STALL, "HFPATCH_JOURNAL": str(jobs.folder)})
    [journal] = jobs.folder.glob("*.jsonl")
    assert re.findall('"event": "(stuck|moving)"', journal.read_text()) == ["stuck", "moving"]
    assert "Exception ignored" not in ended.output
