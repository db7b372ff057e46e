"""Reading NCCL's real recorder. tests/unit/hooks/test_completion.py has the cases that need no GPU."""

import subprocess

import pytest
from harness import culprits, python, torchrun


@pytest.fixture(scope="session")
def gpus():
    """How many GPUs the job is to use."""
    command = python("import torch; print(torch.cuda.device_count())")
    count = int(subprocess.check_output(command))
    if count == 0:
        pytest.skip("needs a GPU")
    return min(count, 2)


def test_on_a_gpu_nccl_calls_are_seen_to_complete(gpus, lab, kernel):
    script = lab.write(
        "train.py",
        """
        import os, time, torch, torch.distributed as dist
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        x = torch.ones(4, device="cuda")
        for step in range(9):
            if step == 5 and dist.get_rank() == 0:
                print("fault", x.sum().item(), flush=True)
                time.sleep(1000)
            dist.all_reduce(x)
        x.sum().item()
        """,
    )
    job = lab.run(torchrun(script, ranks=gpus), "--timeout", "600", env={"TORCH_FR_BUFFER_SIZE": "2000"})
    job.prints("fault")

    assert culprits(lab.collect()) == {0: lab.line("time.sleep")}
    capture = job.evidence()[0]
    rings = [process["ring"] for process in capture["processes"] if "ring" in process]
    # The first channel is that of the group's set-up.
    assert {ring["channels"][1]["completed"] for ring in rings} == {5}
