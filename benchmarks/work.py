"""One measured job: ``work.py OPTIONS_AS_JSON``. It prints its result as one line of JSON.

hfpatch is imported only if the options ask for it, so a stock run is really stock.
"""

import hashlib
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import statistics
import sys
import time
from pathlib import Path

TOKENIZER = "openai-community/gpt2"
BLOCK = 512


def corpus(folder, rows):
    """`rows` texts of 100 words, on disk, drawn from a fixed vocabulary with Zipf's frequencies."""
    import datasets

    chance = random.Random(0)
    syllables = [a + b for a in "bcdfghlmnprstw" for b in ("a", "e", "i", "o", "u", "er", "an", "ing")]
    words = ["".join(chance.choices(syllables, k=1 + min(rank // 100, 2))) for rank in range(5000)]
    drawn = chance.choices(words, [1 / rank for rank in range(1, 5001)], k=100 * rows)
    texts = [" ".join(drawn[start : start + 100]) for start in range(0, len(drawn), 100)]
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(folder)


def timed(call):
    began, used = time.perf_counter(), sum(os.times()[:4])
    data = call()
    seconds, cpu = time.perf_counter() - began, sum(os.times()[:4]) - used
    digest = hashlib.sha256()
    for batch in data.iter(1000):
        digest.update(repr(batch).encode())
    return {"seconds": seconds, "cpu": cpu, "rows": len(data), "digest": digest.hexdigest()}


def packing(data, num_proc):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)

    def tokenize_and_pack(batch):
        ids = [token for row in tokenizer(batch["text"])["input_ids"] for token in row]
        return {"input_ids": [ids[start : start + BLOCK] for start in range(0, len(ids) - BLOCK + 1, BLOCK)]}

    return lambda: data.map(tokenize_and_pack, batched=True, remove_columns=["text"], num_proc=num_proc)


def pack(data, folder, num_proc):
    return timed(packing(data, num_proc))


def wait(batch, seconds):
    time.sleep(seconds)
    return batch


def sleep(data, folder, num_proc):
    size = len(data) // num_proc // 10
    return timed(
        lambda: data.map(wait, batched=True, batch_size=size, fn_kwargs={"seconds": 0.5}, num_proc=num_proc)
    )


def spin(batch, seconds, log, salt=None):
    began, started = time.process_time(), time.monotonic()
    while time.process_time() - began < seconds:
        pass
    with open(log, "a") as file:
        file.write(f"{started} {time.monotonic()}\n")
    return batch


def on_ranks(count, work):
    """Run ``work(rank)`` on forked ranks, and return their results and the time until the last ends."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    ranks = [context.Process(target=lambda rank=rank: results.put(work(rank))) for rank in range(count)]
    began = time.perf_counter()
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert not any(rank.exitcode for rank in ranks), "a rank failed"
    seconds = time.perf_counter() - began
    results = [results.get() for _ in ranks]
    assert len({result["digest"] for result in results}) == 1, "the ranks' rows differ"
    return {**results[0], "seconds": seconds}


def busy_ranks(data, folder, num_proc, ranks, local_ranks):
    """Each of `ranks` runs a CPU-bound map of its own, on a node that has `local_ranks`."""
    os.environ["LOCAL_WORLD_SIZE"] = str(local_ranks)
    log = Path(folder, "spans")

    def work(rank):
        options = {"seconds": 1.5 / ranks, "log": str(log), "salt": rank}
        return timed(lambda: data.map(spin, batched=True, fn_kwargs=options, num_proc=num_proc))

    before = sum(os.times()[2:4])
    result = on_ranks(ranks, work)
    spans = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    workers = max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)
    return {**result, "workers": workers, "cpus": (sum(os.times()[2:4]) - before) / result["seconds"]}


def shared(data, folder, num_proc, ranks):
    def work(rank):
        return timed(lambda: data.map(wait, batched=True, fn_kwargs={"seconds": 2}, num_proc=num_proc))

    return on_ranks(ranks, work)


def in_turns(make, rounds):
    """Time ``make(patched)(number)`` in a stock and a patched fork by turns, so that both drift alike."""

    def serve(pipe, patched):
        if patched:
            import hfpatch  # noqa: F401
        call = make(patched)
        while numbers := pipe.recv():
            began, used = time.perf_counter(), time.process_time()
            results = [call(number) for number in numbers]
            cpu, seconds = time.process_time() - used, time.perf_counter() - began
            pipe.send({"cpu": cpu, "seconds": seconds, "digest": timed(results.pop)["digest"]})

    context, pipes, ratios = multiprocessing.get_context("fork"), [], []
    for patched in (False, True):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, patched)).start()
        theirs.close()
        pipes.append(ours)
    try:
        for numbers in rounds:
            stock, ours = (pipe.send(numbers) or pipe.recv() for pipe in pipes)
            assert ours["digest"] == stock["digest"], "hfpatch's rows differ from stock's"
            ratios.append({key: ours[key] / stock[key] for key in ("cpu", "seconds")})
            ratios[-1]["stock"] = stock["cpu"] / len(numbers)
    finally:
        for pipe in pipes:
            pipe.send(None)
    return {key: statistics.median(ratio[key] for ratio in ratios) for key in ratios[0]}


def own_copy(folder, patched):
    import datasets

    return datasets.load_from_disk(shutil.copytree(folder, f"{folder}/../copy-{os.getpid()}-{patched}"))


def small(data, folder, call):
    def make(patched):
        data = own_copy(folder, patched)
        beside = os.path.dirname(data.cache_files[0]["filename"])
        return {
            "map": lambda n: data.map(lambda row, n: {"n": n}, fn_kwargs={"n": n}),
            "unproven map": lambda n: data.map(lambda row, n: {"n": time.time() and n}, fn_kwargs={"n": n}),
            "shuffle": lambda n: data.shuffle(seed=n),
            "save_to_disk": lambda n: data.save_to_disk(f"{beside}/saved-{n}") or data,
        }[call]

    return in_turns(make, [range(start, start + 10) for start in range(0, 600, 10)])


def holding(data, folder, what):
    """One cold map whose function is imported and reaches something large. Memory is the peak's growth."""
    import large

    large.make(what, folder)
    data.map(lambda row: row)  # The first map of a process imports some modules.
    Path("/proc/self/clear_refs").write_text("5")  # It starts the count of the peak again.
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    result = timed(lambda: data.map(large.look_up))
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return {**result, "growth": peak - before}


def warm(data, folder, num_proc):
    def make(patched):
        run = packing(own_copy(folder, patched), num_proc)
        run()
        return lambda _: run()

    return in_turns(make, [[0]] * 30)


def observed(data, folder):
    def make(patched):
        copy = own_copy(folder, patched)
        run = packing(copy, None)
        return lambda _: (copy.cleanup_cache_files(), run())[1]

    return in_turns(make, [[0]] * 7)


def stream(data, folder, steps):
    def make(patched):
        rows = data.to_iterable_dataset(4)
        for step in steps:
            rows = {
                "map": lambda rows: rows.map(dict),
                "batched map": lambda rows: rows.map(dict, batched=True),
                "filter": lambda rows: rows.filter(bool),
                "numpy": lambda rows: rows.with_format("numpy"),
                "shuffle": lambda rows: rows.shuffle(seed=0),
            }[step](rows)
        return lambda _: sum(1 for _ in rows) and data.select([0])

    return in_turns(make, [[0]] * 7)


def json_floats(data, folder, form, count, decimals):
    """A cold build of rows that are nearly all floats. Sixteenths are read right by every release."""
    import datasets

    def make(patched):
        def load(number):
            cache, field = f"{folder}/../json-{os.getpid()}-{number}", "rows" if form == "field" else None
            loaded = datasets.load_dataset(
                "json", data_files=file, field=field, cache_dir=cache, split="train"
            )
            return data.select([0]) if decimals else loaded.select([0, count - 1])

        load(-1)
        return load

    chance, file = random.Random(0), f"{folder}/../floats-{os.getpid()}.json"
    draw = (lambda: round(chance.random(), decimals)) if decimals else (lambda: chance.randrange(1600) / 16)
    made = [
        {"text": "a few words", "score": draw(), "vector": [draw() for _ in range(16)]} for _ in range(count)
    ]
    if form == "mixed lines":
        made = [{**row, "text": [row["text"]]} if number % 2 else row for number, row in enumerate(made)]
    documents = {"array": [made], "field": [{"rows": made}]}.get(form, made)
    Path(file).write_text("\n".join(map(json.dumps, documents)))
    del made, documents
    return in_turns(make, [[number] for number in range(7)])


def small_batches(data, folder):
    import datasets

    def make(patched):
        turns = [{"role": "user", "content": "a few words"}] * 2
        rows = datasets.Dataset.from_dict({"messages": [turns] * 4000, "ids": [list(range(16))] * 4000})
        return lambda n: rows.map(
            lambda batch: dict(batch), batched=True, batch_size=8, new_fingerprint=f"n{n}"
        )

    return in_turns(make, [[number] for number in range(11)])


def states(data, folder, steps):
    import datasets

    def make(patched):
        rows = datasets.load_dataset("arrow", data_files=data.cache_files[0]["filename"], streaming=True)[
            "train"
        ]
        rows = rows.map(dict) if steps else rows
        return lambda _: sum(1 for _ in rows if rows.state_dict()) and data.select([0])

    return in_turns(make, [[0]] * 7)


def online(data, folder):
    import datasets

    def make(patched):
        cache = os.path.join(folder, f"cache-{patched}")
        return lambda _: datasets.load_dataset("someone/numbers", split="train", cache_dir=cache)

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    return in_turns(make, [[0] * 3] * 40)


def straggler(data, folder):
    slow_rows = len(data) // 4

    def work(batch, indices):
        time.sleep(0.1 * (indices[0] < slow_rows))
        return batch

    return timed(lambda: data.map(work, batched=True, batch_size=10, with_indices=True, num_proc=4))


def heavy_last(data, folder):
    import datasets

    def work(row):
        spin(row, 0.04 * len(row["text"]), os.devnull)
        return row

    data = datasets.Dataset.from_dict({"text": ["a" * 10] * 7 + ["a" * 100]})
    return timed(lambda: data.map(work, num_proc=8))


def preempted(data, folder, kills):
    """With `kills`, a first run is killed at 70%. The time is of both."""
    calls = Path(folder, "calls")

    def work(batch):
        spin(batch, 0.02, calls)
        if kills and calls.read_text().count("\n") == len(data) * 7 // 100:
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    def run():
        if kills and not (pid := os.fork()):
            data.map(work, batched=True, batch_size=10)
        if kills:
            os.waitpid(pid, 0)
        return data.map(work, batched=True, batch_size=10)

    return timed(run)


def ordinary(data, folder, waits=0, num_proc=8):
    """One rank of a script like `run_clm.py`, under torchrun. The time is until all ranks are through."""
    import torch.distributed
    import transformers

    arguments = transformers.TrainingArguments(f"{folder}/out", use_cpu=True, report_to=[])
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)

    def tokenize(batch):
        return tokenizer(wait(batch, waits)["text"])

    def group(batch):
        ids = [token for row in batch["input_ids"] for token in row]
        return {"input_ids": [ids[start : start + BLOCK] for start in range(0, len(ids) - BLOCK + 1, BLOCK)]}

    def run():
        options = {"batched": True, "num_proc": num_proc}
        with arguments.main_process_first(desc="tokenizing"):
            tokens = data.map(tokenize, remove_columns=["text"], **options)
        with arguments.main_process_first(desc="grouping"):
            blocks = tokens.map(group, remove_columns=tokens.column_names, **options)
        torch.distributed.barrier()
        return blocks

    torch.distributed.barrier()
    result = timed(run)
    return result if arguments.process_index == 0 else sys.exit()


def script(data, folder, is_floor=False):
    """The everyday script in one process, with one thread to tokenize. Its digest is that of its files."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    import everyday
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.chat_template = everyday.TEMPLATE
    chats = f"{folder}/chats.jsonl"
    everyday.write_chats(chats, (text for batch in data.iter(1000) for text in batch["text"]))
    os.utime(chats, (0, 0))  # The names of the cache files follow its time.
    if is_floor:
        return {"seconds": everyday.floor(tokenizer, chats), "rows": 0}
    began = time.perf_counter()
    rows = len(everyday.script(tokenizer, chats, folder))
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "rows": rows, "peak": peak, "digest": everyday.digest_of_files(folder)}


def export(data, folder, num_proc):
    path = Path(folder, "out.jsonl")
    began = time.perf_counter()
    data.to_json(str(path), num_proc=num_proc)
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "rows": len(data), "digest": hashlib.sha256(path.read_bytes()).hexdigest()}


def first_batch(num_workers):
    from torch.utils.data import DataLoader

    began = time.perf_counter()
    batches = iter(
        DataLoader(range(4096), batch_size=8, num_workers=num_workers, multiprocessing_context="spawn")
    )
    first = next(batches)
    seconds = time.perf_counter() - began
    rows = [int(x) for batch in (first, *batches) for x in batch]
    return {"seconds": seconds, "rows": len(rows), "digest": hashlib.sha256(repr(rows).encode()).hexdigest()}


def main(job, patched, folder=None, **options):
    if patched:
        import hfpatch  # noqa: F401
    if job == "corpus":
        return corpus(folder, **options)
    if job == "first_batch":
        return first_batch(**options)
    import datasets

    return globals()[job](datasets.load_from_disk(folder), folder, **options)


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
