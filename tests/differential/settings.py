"""Circumstances in which a generated script makes a call: threads, forks, signals, users and folders."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from differential import probe


def _outcome(call):
    try:
        return probe.describe(call())
    except Exception as error:
        return {"error": type(error).__name__, "message": str(error)}


def _in_forks(*calls):
    def report(call, pipe):
        pipe.send(_outcome(call))

    context, started = multiprocessing.get_context("fork"), []
    for call in calls:
        ours, theirs = context.Pipe()
        (process := context.Process(target=report, args=(call, theirs))).start()
        theirs.close()
        started.append((process, ours))
    return [(pipe.recv(), process.join())[0] for process, pipe in started]


def in_fork(call):
    return _in_forks(call)


def in_thread(call):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(call).result()


def while_changed(call, step):
    """Once the function has begun, this thread changes a global that it reads."""
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(call)
        began = os.path.join(os.environ["PROBE"], f"began-{step}")
        probe.wait_until(lambda: os.path.exists(began) or result.done(), 30)
        sys.modules["helpers"].SCALE += 1
        return result.result()


def late(call, how):
    """The last rank comes while the others are at their first row, or once they have finished."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["PROBE_SIZE"])
    if rank < ranks - 1:
        try:
            return call()
        finally:
            probe.meet(f"done-{probe.steps}", 0, 0)
    probe.meet(f"done-{probe.steps}", ranks, 30 if how == "after" else 0.1)
    return call()


def suspended(call):
    """The first rank and its workers are stopped, for longer than the script's lease time."""
    if os.environ["RANK"] != "0":
        return call()
    commands = f"sleep 0.1; kill -STOP -{os.getpgrp()}; sleep 1.5; kill -CONT -{os.getpgrp()}"
    with subprocess.Popen(["sh", "-c", commands], start_new_session=True):
        return call()


def as_two_users(data, function, umask, **options):
    """Each maps the same saved copy, in a folder that both may write in."""

    def as_user(number):
        os.setgid(number), os.setuid(number), os.umask(umask)
        probe.meet("users", 2, 10)
        return copy.map(function, **options).with_format(None)[:]

    if os.geteuid():
        return None
    data.map(function, load_from_cache_file=False, **options)  # They may be unable to import.
    data.save_to_disk("common")
    copy = sys.modules["datasets"].load_from_disk("common")
    for path in ("..", ".", "common", os.environ["PROBE"]):
        os.chmod(path, 0o777)
    probe.meet("users", 0, 0)
    for folder in ("common", os.environ["PROBE"]):
        for name in os.listdir(folder):
            os.chmod(os.path.join(folder, name), 0o666)
    os.truncate(os.path.join(os.environ["PROBE"], "users"), 0)
    try:
        return _in_forks(lambda: as_user(1001), lambda: as_user(1002))
    finally:
        subprocess.run(["rm", "-r", "common"], check=True)  # Either user may have been the last to write.


def from_folder(name, call):
    home = os.getcwd()
    os.chdir(name)
    try:
        return call()
    finally:
        os.chdir(home)
