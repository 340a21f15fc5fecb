"""What needs torch itself: its random generator, and its launcher."""

import sys

from jobs import needs

from hfpatch._commands.scenarios import harness, neighbours

pytestmark = needs("torch")


@needs("datasets")
def test_a_map_that_draws_from_torch_runs_on_every_rank(jobs):
    def job(folder):
        import torch

        def noisy(batch):
            harness.gather(folder / "both", 2, 1)
            return {"noise": torch.rand(240).tolist()}

        data = harness.numbers(folder)
        return harness.ranks(
            2, lambda _: (torch.manual_seed(0), data.map(noisy, batched=True), float(torch.rand(1)))[2]
        )

    one, other = jobs.run(job).value
    assert one == other and isinstance(one, float)


@needs("datasets")
def test_verify_cluster_runs_under_torchrun(jobs):
    words = [*neighbours.torchrun(2), "-m", "hfpatch", "verify", "--cluster", "--cache-dir", str(jobs.folder)]
    output = jobs.run(f"import os; os.execv({sys.executable!r}, {words!r})").output
    assert "2 ranks on 1 host" in output and "FAILED" not in output and "says nothing of" in output
