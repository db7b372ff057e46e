"""A job's default name and ports, as they are read from its command and its variables."""

import shlex

import pytest

from flightrec.wrapper import default_naming, ports_of_the_job

STEP = {"SLURM_JOB_ID": "81", "SLURM_STEP_ID": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
MPI = {"PMIX_NAMESPACE": "77", "OMPI_COMM_WORLD_SIZE": "4"}


def naming_of(command, environment):
    return default_naming(shlex.split(command), environment, collector=None)


@pytest.mark.parametrize(
    ("command", "environment", "name", "shared"),
    [
        ("srun python train.py", {"SLURM_JOB_ID": "81"}, "job-81", False),
        ("python train.py", STEP, "job-81.2", True),
        ("torchrun --nnodes 2 train.py", STEP, "job-81.2", True),
        ("torchrun --standalone train.py", STEP, "job-81.2-1", False),
        ("python train.py", STEP | MPI, "job-mpi-77", True),
        ("torchrun --nnodes=1:4 --rdzv_endpoint=head.lan --rdzv-id a/b train.py", {}, "job-a_b-head-29400", True),
        ("torchrun --nnodes 2 --master-addr 198.18.0.1 x.py --master-addr y", {}, "job-198.18.0.1-29500", True),
        ("torchrun train.py", {"PET_NNODES": "2", "PET_RDZV_ENDPOINT": "head:5"}, "job-head-5", True),
        ("python train.py", {"RANK": "1", "MASTER_ADDR": "head", "MASTER_PORT": "5"}, "job-head-5", True),
    ],
)
def test_wrappers_of_one_job_come_to_one_name(command, environment, name, shared):
    naming = naming_of(command, environment)

    assert naming.name == name
    assert naming.shared == shared


@pytest.mark.parametrize("command", ["python train.py", "torchrun --nnodes 1 --master-addr head train.py"])
def test_launches_that_stand_alone_get_names_of_their_own(command):
    namings = [naming_of(command, {"MASTER_ADDR": "head"}) for _ in range(3)]

    assert len({naming.name for naming in namings}) > 1
    assert not any(naming.shared for naming in namings)


# Each of these runs a script, and the script's own flags follow.
SCRIPTS = [
    "python train.py {}",
    "./train.py {}",
    "python3.11 -u -X faulthandler -m train {}",
    "python -c 'import train' {}",
    "python train.py --launcher torchrun {}",
    "train fit --strategy deepspeed {}",
    "bash train.sh {}",
    "bash with_modules.sh python train.py {}",
    "torchrun --nproc-per-node 2 train.py {}",
    "torchrun -m train {}",
    "torchrun --no-python bash train.sh {}",
    "torchrun --nproc-per-node 2 -- train {}",
    "python -m torch.distributed.launch --use_env train {}",
    "accelerate launch --multi_gpu train {}",
    "deepspeed --a_switch_of_next_year train.py {}",
    "sh -c 'cd /job && python train.py {}'",
    "sh -c 'torchrun; python train.py {}'",
    "sh -c 'torchrun $SCRIPT {}'",
    "conda run -n deepspeed python train.py {}",
    "uv run --with deepspeed train.py {}",
    "docker run --rm deepspeed/deepspeed python train.py {}",
]


@pytest.mark.parametrize("command", SCRIPTS)
def test_a_scripts_own_flags_do_not_split_a_job(command):
    for flags in ("--num_nodes 1", "--nnodes=1", "--num_machines 1", "--standalone"):
        assert naming_of(command.format(flags), STEP).name == "job-81.2", flags
        assert naming_of(command.format(flags), MPI).name == "job-mpi-77", flags


@pytest.mark.parametrize("command", SCRIPTS)
def test_a_scripts_own_flags_do_not_merge_two_jobs(command):
    for flags in ("--nnodes 4", "--num_nodes 4", "--rdzv-id mine"):
        naming = naming_of(command.format(flags), {"MASTER_ADDR": "head"})

        assert not naming.shared, flags
        assert "mine" not in naming.name


@pytest.mark.parametrize("command", ["python train.py", "torchrun train.py"])
def test_a_python_scripts_own_rendezvous_is_not_read(command):
    assert not naming_of(f"{command} --nnodes 2 --master-addr head", {}).shared


def test_a_scripts_own_flags_do_not_change_the_launchers_rendezvous():
    command = "torchrun --nnodes 2 --master-addr head train.py --rdzv-id mine --master-port 7 --standalone"

    assert naming_of(command, {}).name == "job-head-29500"


@pytest.mark.parametrize(
    "command",
    [
        "/env/bin/torchrun {} train.py",
        "'/my env/bin/torchrun' {} train.py",
        "torchrun --log-dir logs/torchrun -r 3 {} -m train",
        "torchrun {} --no-python python train.py",
        "python -u -m torch.distributed.run {} train.py",
        "python -mtorch.distributed.launch --use_env {} train.py",
        "python /env/bin/torchrun {} train.py",
        "python /env/torch/distributed/run.py {} train.py",
        "tune run {} full_finetune_distributed",
        "accelerate launch --multi_gpu --num_machines 2 --main_process_ip head train.py",
        "deepspeed -H hosts --num_gpus -1 --no_ssh --num_nodes 2 --master_addr head train.py",
        "srun --exclusive deepspeed --num_nodes 2 --master_addr head train.py",
        "srun -J deepspeed --label torchrun {} train.py",
        "uv run --python python3.11 torchrun {} train.py",
        "conda run -n deepspeed --no-capture-output torchrun {} train.py",
        "docker run --gpus all -v /a/train.py:/b deepspeed/deepspeed torchrun {} train.py",
        "apptainer exec --nv image.sif bash -lc 'source env.sh&&exec torchrun {} train.py 2>&1 | tee log'",
        "sh -c 'python prepare.py --nnodes 1\ntorchrun \\\n {} train.py'",
        "sh -c 'torchrun --node-rank $(cat /etc/number) $MORE {} train.py'",
        "sh -c \"srun sh -c 'torchrun {} train.py'\"",
        'sh -c "torchrun {} train.py # it\'s a comment"',
        "bash with_modules.sh torchrun {} train.py",
        "bash launch.sh {}",
        "./launch.sh train.py {}",
        "./launch {}",
        "sh -c 'cd /job; bash launch.sh {}'",
    ],
)
def test_a_launchers_rendezvous_is_found_wherever_the_launcher_stands(command):
    naming = naming_of(command.format("--nnodes 2 --master-addr head"), {})

    assert naming.name == "job-head-29500"
    assert naming.shared


@pytest.mark.parametrize(
    "command",
    [
        "uv run torchrun --standalone x.py",
        "accelerate launch --num_machines 1 x.py",
        "ds --num_nodes=1 x.py",
    ],
)
def test_a_launcher_of_one_node_is_a_job_by_itself(command):
    assert naming_of(command, STEP).name == "job-81.2-1"


DEFAULTS = {"29400", "29500"}


@pytest.mark.parametrize(
    ("command", "environment", "ports"),
    [
        ("torchrun train.py", {}, DEFAULTS),
        ("torchrun --master-port 5 train.py", {}, {"5"}),
        ("torchrun train.py", {"PET_RDZV_ENDPOINT": "head:5"}, {"5"}),
        ("torchrun --rdzv-endpoint head:5 train.py --master_port=6", {}, {"5", "6"}),
        ("torchrun --rdzv-endpoint head --master-port 5 train.py", {}, {"5", *DEFAULTS}),
        ("torchrun train.py --master-port 6", {}, {"6", *DEFAULTS}),
        ("torchrun train.py", {"MASTER_PORT": "6"}, {"6", *DEFAULTS}),
        ("env MASTER_PORT=6 python train.py --dist-url tcp://head:7", {}, {"6", "7", *DEFAULTS}),
        ("bash launch.sh --main_process_port 6", {}, {"6", *DEFAULTS}),
        ("sh -c 'torchrun --master-port 5 a.py; torchrun b.py'", {}, {"5", *DEFAULTS}),
    ],
)
def test_every_port_that_the_job_may_use_is_kept_free(command, environment, ports):
    assert ports_of_the_job(shlex.split(command), environment) == ports
