"""build-lock: building, downloading and extracting happen once, whatever `flock` does."""

import errno
import fcntl
import http.server
import io
import os
import shutil
import signal
import socket
import subprocess
import tarfile
import threading
import time

import pytest
from jobs import needs, release

from hfpatch._commands.scenarios import builds, harness


@pytest.fixture
def server():
    """Serves an archive over loopback, slowly, and counts the transfers."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for number in range(10):
            member = tarfile.TarInfo(f"{number}.txt")
            member.size = 5000
            archive.addfile(member, io.BytesIO(b"x" * 5000))
    body = buffer.getvalue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            server.transfers += 1
            self.do_HEAD()
            self.wfile.write(body[:20000])
            time.sleep(1.5)
            self.wfile.write(body[20000:])

        def log_message(self, *args):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.transfers, server.url = 0, f"http://127.0.0.1:{server.server_port}/data.tar"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


ONLINE = {"HF_HUB_OFFLINE": "0", "HF_DATASETS_OFFLINE": "0"}


def download(folder, url, flock):
    import datasets
    from datasets.utils.file_utils import cached_path

    def broken(*_):
        if flock != "blind":
            raise OSError(getattr(errno, flock), flock)

    if flock != "works":
        fcntl.flock = broken
    config = datasets.DownloadConfig(cache_dir=str(folder), extract_compressed_file=True)

    def rank(_):
        path = cached_path(url, download_config=config)
        return sum(entry.stat().st_size for entry in os.scandir(path))

    return harness.ranks(4, rank)


@pytest.mark.parametrize("flock", ["works", "blind", "ENOLCK", "ENOSYS"])
def test_a_download_is_transferred_once_and_every_rank_sees_all_of_it(jobs, server, flock):
    assert jobs.run(download, url=server.url, flock=flock, env=ONLINE).value == [50000] * 4
    assert server.transfers == 1
    assert not list(jobs.folder.rglob(".*"))


def test_stock_repeats_the_download_where_flock_excludes_nobody(jobs, server):
    jobs.run(download, url=server.url, flock="blind", env=ONLINE, stock=True)
    assert server.transfers > 1


@needs("datasets", 2, 9)
def test_load_dataset_and_from_generator_give_stocks_cache(jobs):
    (jobs.folder / "rows.jsonl").write_text('{"x": 1}\n{"x": 2}\n')

    def job(folder, count):
        import datasets

        def generate():
            harness.gather(os.environ["TALLY"], 4, 0.5)
            yield {"x": 3}

        def rank(_):
            source, cache = str(folder.parent / "rows.jsonl"), str(folder / "cache")
            loaded = datasets.load_dataset("json", data_files=source, split="train", cache_dir=cache)
            made = datasets.Dataset.from_generator(generate, cache_dir=cache)
            return [[list(data["x"]), data._fingerprint] for data in (loaded, made)]

        os.environ["TALLY"] = str(folder / "tally")
        if os.environ.get("HFPATCH_DISABLE") is None:
            fcntl.flock = lambda *_: None
        results = harness.ranks(count, rank)
        files = sorted(
            path for path in (folder / "cache").rglob("*") if path.is_file() and path.suffix != ".lock"
        )
        return (
            results,
            harness.tally(folder / "tally", 0),
            {str(f.relative_to(folder)): f.read_bytes().hex() for f in files},
        )

    stock, patched = jobs.both(job, count=4)
    assert patched == stock
    assert patched[1] == 1 and [rows for rows, _ in patched[0][3]] == [[1, 2], [3]]


def test_a_dead_builders_output_is_cleared_and_a_live_one_is_never_displaced(jobs):
    def job(folder):
        import datasets  # noqa: F401

        fcntl.flock = lambda *_: None
        killed = harness.ranks(
            1, lambda _: builds.build(folder / "c", lambda: os.kill(os.getpid(), signal.SIGKILL))
        )
        assert killed == ["exit -9"] and list(folder.rglob("*.incomplete"))

        def slowly():
            harness.tally(folder / "builds")
            time.sleep(3)  # three times both limits

        def rank(number):
            if number == 2:
                harness.wait_until((folder / "builds").exists)
                socket.gethostname = lambda: "another-node"
            return builds.build(folder / "c", slowly) == list(range(100))

        return (
            harness.ranks(3, rank),
            harness.tally(folder / "builds", 0),
            [f.name for f in folder.rglob(".*")],
        )

    env = {"HFPATCH_LEASE_SECONDS": "1", "HFPATCH_STALL_SECONDS": "1"}
    assert jobs.run(job, env=env).value == [[True] * 3, 1, []]


def test_a_builder_taken_for_dead_spoils_nothing_when_it_wakes(jobs):
    def job(folder):
        import datasets  # noqa: F401

        fcntl.flock = lambda *_: None

        def freeze():
            (folder / "frozen").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)

        def wake_the_other():
            os.kill(int((folder / "frozen").read_text()), signal.SIGCONT)
            time.sleep(1)

        def rank(number):
            socket.gethostname = lambda: f"node{number}"
            harness.wait_until(lambda: number == 0 or (folder / "frozen").exists())
            return builds.build(folder / "c", wake_the_other if number else freeze) == list(range(100))

        return harness.ranks(2, rank), [file.name for file in folder.rglob(".*")]

    ended = jobs.run(job, env={"HFPATCH_LEASE_SECONDS": "1"})
    assert ended.value == [[True, True], []]
    assert "another process took over" in ended.output


def test_a_killed_extraction_is_not_taken_for_whole(jobs):
    def job(folder):
        from datasets.utils.extract import ExtractManager

        with tarfile.open(folder / "a.tar", "w") as archive:
            for number in range(4):
                archive.addfile(tarfile.TarInfo(str(number)))

        def extract(_):
            return len(os.listdir(ExtractManager(str(folder)).extract(str(folder / "a.tar"))))

        def die_half_way(_):
            write = tarfile.TarFile.makefile
            tarfile.TarFile.makefile = lambda *args: os._exit(9) if args[1].name == "2" else write(*args)
            extract(0)

        return harness.ranks(1, die_half_way) + harness.ranks(1, extract)

    assert jobs.both(job) == [["exit 9", 2], ["exit 9", 4]]


def test_an_unpatched_neighbour_and_a_patched_rank_wait_for_each_other(jobs):
    def job(folder):
        import datasets  # noqa: F401

        import hfpatch

        def rank(number, first):
            if number == 0:
                hfpatch.deactivate()
            tally = folder / f"builds{first}"
            harness.wait_until(lambda: number == first or tally.exists())
            rows = builds.build(folder / str(first), lambda: harness.gather(tally, 2, 1))
            return len(rows), harness.tally(tally, 0)

        return [harness.ranks(2, lambda number, first=first: rank(number, first)) for first in (0, 1)]

    assert jobs.run(job).value == [[[100, 1]] * 2] * 2


def test_long_lock_names_are_one_lock_for_all(jobs):
    def job(folder):
        def midway():
            harness.gather(folder / "builds", 2, 3)

        return len(builds.build(folder.joinpath(*["d" * 90] * 3), midway))

    started = [jobs.start(job) for _ in range(2)]
    assert [job.wait().value for job in started] == [100, 100]
    assert harness.tally(jobs.folder / "builds", 0) == 1
    # Before 2.5 the lock for writing the dataset's info lies there too.
    assert len(list(jobs.folder.joinpath(*["d" * 90] * 3).glob("*.lock"))) == 1 + (release() < (2, 5))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become a second user")
def test_a_second_user_reads_and_adds_to_a_shared_cache(jobs):
    def job(folder):
        import datasets

        # Old releases look for a ready-made copy, through these.
        datasets.config.HF_DATASETS_CACHE = datasets.config.DOWNLOADED_DATASETS_PATH = folder
        os.umask(0o022)
        builds.build(folder / "warm", lambda: None)
        harness.ranks(1, lambda _: builds.build(folder / "cold", lambda: os._exit(9)))
        for path in [folder.parent, folder, *folder.rglob("*")]:
            if path.is_dir() and not path.name.startswith(".") and path.name != "0.0.0":
                path.chmod(0o777)
        for lease in folder.rglob(".*.hfpatch-lease"):  # as if its folder had been shared all along
            lease.chmod(0o777)

        def second_user(number):
            os.setuid(65534)
            return len(builds.build(folder / ["warm", "cold"][number], lambda: None))

        return harness.ranks(2, second_user)

    stock, patched = jobs.both(job)
    assert stock == ["PermissionError"] * 2 and patched == [100, 100]


@pytest.fixture
def nodes(jobs):
    """Two mounts of one folder, whose `flock`s do not see each other."""
    (jobs.folder / "real").mkdir()
    mounts = []
    try:
        for mount in (jobs.folder / "a", jobs.folder / "b"):
            mount.mkdir()
            made = shutil.which("bindfs") and subprocess.run(
                ["bindfs", "--no-allow-other", jobs.folder / "real", mount]
            )
            if not made or made.returncode:
                (pytest.fail if os.environ.get("REQUIRE_BINDFS") else pytest.skip)("needs bindfs and FUSE")
            mounts.append(mount)
        with open(mounts[0] / "probe", "w") as one, open(mounts[1] / "probe", "w") as other:
            for file in (one, other):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        jobs.close()
        for mount in mounts:
            subprocess.run([shutil.which("fusermount3") or "fusermount", "-uz", mount], check=True)


def test_two_nodes_build_map_and_save_once(jobs, nodes):
    def job(folder, name):
        import datasets

        import hfpatch

        def work(batch):
            harness.gather(os.environ["ROWS"] + "-entered", 99, 0.3)
            harness.tally(os.environ["ROWS"], len(batch["x"]))

        work = harness.watched("nodes", work, lambda batch: {"y": batch["x"]})

        def rank(number):
            mount = folder / "ab"[number % 2] / name
            socket.gethostname = lambda: f"node{number % 2}"
            rows = builds.build(mount / "cache", lambda: harness.gather(folder / f"{name}-builds", 2))
            with hfpatch.once(mount / "saved") as todo:
                if todo:
                    datasets.Dataset.from_dict({"x": rows}).save_to_disk(str(mount / "saved"))
            os.chdir(mount)  # Old releases hash the path, which real nodes would agree on.
            mapped = datasets.load_from_disk("saved").map(work, batched=True, num_proc=4)
            for _ in range(2):  # to a new folder, which takes no lease, and over an old one
                mapped.save_to_disk(str(mount / "out"))
            return list(datasets.load_from_disk(str(mount / "out"))["y"]) == list(range(100))

        os.environ["ROWS"] = str(folder / f"{name}-rows")
        return harness.ranks(4, rank), [
            harness.tally(folder / f"{name}-{what}", 0) for what in ("builds", "rows")
        ]

    assert jobs.run(job, name="patched").value == [[True] * 4, [1, 100]]
    assert jobs.run(job, name="stock", stock=True).value[1][0] > 1
