"""Measures fast-maps a call at a time: how many times as fast as stock each is, in CPU time.

    python benchmarks/maps.py [CASE ...]

Stock and hfpatch take turns in two processes, at least five and for 30 s, and the median ratio is printed.
"""

import io
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time

TURNS, SECONDS = 5, 30
FRESH = {"load_from_cache_file": False}


def saved(folder, columns, **options):
    import datasets

    datasets.Dataset.from_dict(columns, **options).save_to_disk(folder)
    return datasets.load_from_disk(folder)


def chats(folder):
    turns = [{"role": role, "content": "Some words of a chat. " * 8} for role in ("user", "assistant") * 2]
    rows = range(20_000)
    return saved(folder, {"id": rows, "source": ["a site"] * len(rows), "messages": [turns] * len(rows)})


def count_turns(row):
    return {"turns": len(row["messages"])}


def light_map(folder):
    data = chats(folder)
    return lambda: data.map(count_turns, **FRESH)


def shuffled_map(folder):
    data = chats(folder).shuffle(seed=0)
    return lambda: data.map(count_turns, **FRESH)


def long_rows(folder):
    data = saved(folder, {"spans": [[[start, start + 1] for start in range(256)]] * 4000})
    return lambda: data.map(lambda row: {"end": row["spans"][-1][1]}, remove_columns=["spans"], **FRESH)


def light_filter(folder):
    data = chats(folder)
    return lambda: data.filter(lambda row: len(row["messages"]) > 1, **FRESH)


def shuffled_filter(folder):
    data = chats(folder).shuffle(seed=0)
    return lambda: data.filter(lambda row: len(row["messages"]) > 1, **FRESH)


def filter_by_id(folder):
    data = chats(folder)
    return lambda: data.filter(lambda row: row["id"] % 2, **FRESH)


def images(folder):
    import datasets
    import PIL.Image

    PIL.Image.radial_gradient("L").resize((512, 512)).convert("RGB").save(png := io.BytesIO(), "png")
    features = datasets.Features({"image": datasets.Image(), "label": datasets.Value("int64")})
    columns = {"image": [{"bytes": png.getvalue(), "path": None}] * 1000, "label": range(1000)}
    data = saved(folder, columns, features=features)
    return lambda: data.filter(lambda row: row["label"] % 2, **FRESH)


def token_ids(folder):
    data, ids = saved(folder, {"n": range(10_000)}), list(range(0, 50_000, 100))
    return lambda: data.map(lambda rows: {"input_ids": [ids] * len(rows["n"])}, batched=True, **FRESH)


def arrays(folder):
    import numpy

    data, pixels = saved(folder, {"n": range(500)}), numpy.ones((48, 48, 3), "float32")
    return lambda: data.map(lambda row: {"pixels": [pixels]}, **FRESH)


def tokenizer_hash(folder):
    import transformers
    from datasets.fingerprint import Hasher

    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    return lambda: Hasher.hash(tokenizer)


def single_rows(folder):
    data = chats(folder)
    return lambda: [data[number] for number in range(10_000)]


def iteration(folder):
    data = chats(folder)
    return lambda: list(data)


def numpy_map(folder):
    data = saved(folder, {"x": [[1, 2, 3]] * 10_000}).with_format("numpy")
    return lambda: data.map(lambda row: {"y": row["x"] + 1}, **FRESH)


CASES = [light_map, shuffled_map, light_filter, shuffled_filter, filter_by_id, images, token_ids, arrays]
CASES += [tokenizer_hash, long_rows, single_rows, iteration, numpy_map]


def serve(pipe, case, is_patched):
    if is_patched:
        import hfpatch  # noqa: F401
    with tempfile.TemporaryDirectory() as folder:
        call = case(folder)
        while pipe.recv():
            began = time.process_time()
            call()
            pipe.send((time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))


def measure(case):
    pipes, processes = [], []
    for is_patched in (False, True):
        ours, theirs = multiprocessing.Pipe()
        processes.append(
            multiprocessing.get_context("fork").Process(target=serve, args=(theirs, case, is_patched))
        )
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    turns, began = [], time.monotonic()
    while len(turns) < TURNS or time.monotonic() < began + SECONDS:
        turns.append([pipe.send(True) or pipe.recv() for pipe in pipes])
    for pipe, process in zip(pipes, processes):
        pipe.send(False)
        process.join()
    speed = statistics.median(stock[0] / ours[0] for stock, ours in turns)
    (seconds, memory), (_, own_memory) = turns[-1]
    ratios = f"{speed:.2f}x as fast as stock's {seconds:.2f} s, in {own_memory / memory:.2f}x its memory"
    print(f"{case.__name__}: {ratios}", flush=True)


if __name__ == "__main__":
    os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
    for each in CASES:
        if each.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measure(each)
