"""The pool and its growth rule, with no patched library."""

import multiprocessing
import os
import resource
import signal
import time

import pytest

from hfpatch._commands.scenarios import harness
from hfpatch._host import cpus, memory
from hfpatch._pools.workers import autoscaler, pool, supervisor


@pytest.mark.parametrize(
    ("limit", "demand", "idle", "share", "expected"),
    [
        pytest.param(8, 1.0, 0.0, 8, 8, id="busy workers on a busy node stay"),
        pytest.param(1, 1.0, 7.0, 1, 8, id="one rank borrows the idle CPUs"),
        pytest.param(8, 1.0, 56.0, 8, 8, id="but never more than are usable"),
        pytest.param(1, 1.0, 0.0, 1, 1, id="a worker that queues for a CPU is not idle"),
        pytest.param(8, 0.5, 4.0, 8, 16, id="half-waiting workers double"),
        pytest.param(1, 0.0, 0.0, 1, 8, id="waiting workers grow even on a busy node"),
        pytest.param(64, 1.0, 0.0, 8, 8, id="workers that turn busy shrink again"),
    ],
)
def test_the_limit_follows_what_the_workers_want(limit, demand, idle, share, expected):
    assert autoscaler.next_limit(limit, demand, idle, share, usable=8) == expected


def test_growth_stops_before_memory_runs_out(jobs):
    def job(free):
        memory.available = lambda: free
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
        peak = []

        def admit(index):
            peak.append(len(multiprocessing.active_children()))
            return pool.Admission.RUN

        def start():
            globals()["ballast"] = b"x" * 50 * 2**20

        policy = supervisor.Policy(11, cpus.measure())
        with pool.Pool(multiprocessing.get_context("fork"), 11, lambda *_: policy, start) as workers:
            list(workers.stream([pool.Task(map, (time.sleep, [1.0]))] * 12, admit=admit))
        return max(peak)

    assert jobs.run(job, free=400 * 2**20).value < 7
    assert jobs.run(job, free=40 * 2**30).value >= 7


def test_running_out_of_descriptors_lowers_the_number_of_workers(jobs):
    def job():
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        with pool.Pool(multiprocessing.get_context("fork"), 30, lambda *_: supervisor.Policy(30)) as workers:
            return workers.map(abs, range(-30, 0))

    ended = jobs.run(job)
    assert ended.value == list(range(30, 0, -1))
    assert "cannot start another worker" in ended.output


def test_a_death_is_noticed_while_the_workers_own_child_holds_its_pipe(jobs):
    def job():
        def start():
            if os.fork() == 0:
                time.sleep(600)

        with pool.Pool(
            multiprocessing.get_context("fork"), 1, lambda *_: supervisor.Policy(1), start
        ) as workers:
            try:
                workers.map(os._exit, [5])
            except RuntimeError as error:
                return str(error.__cause__)

    assert "exited with code 5" in jobs.run(job).value


def test_leaving_early_abandons_the_queued_work(jobs):
    def job():
        with pool.Pool(multiprocessing.get_context("fork"), 2, lambda *_: supervisor.Policy(2)) as workers:
            results = workers.imap(time.sleep, [0] + [harness.LIMIT_SECONDS] * 50)
            next(results)
        return multiprocessing.active_children()

    assert jobs.run(job).value == []


def test_a_job_that_ignores_sigchld_is_not_kept_waiting(jobs):
    def job():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with pool.Pool(multiprocessing.get_context("fork"), 6, lambda *_: supervisor.Policy(2)) as workers:
            return workers.map(abs, range(-6, 0))

    ended = jobs.run(job)
    assert ended.value == [6, 5, 4, 3, 2, 1] and ended.output == ""
