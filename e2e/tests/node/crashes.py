"""Training whose last rank crashes in its first two attempts, and leaves behind a process in a session of its own."""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ATTEMPT = int(os.environ["TRAINYARD_ATTEMPT"])
BEGAN = time.monotonic()

# Every process of an attempt holds this lock, so it can be had only when none of an earlier attempt is left.
LOCK = Path("/tmp/lock").open("a")  # noqa: SIM115
fcntl.flock(LOCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
QUIET = subprocess.DEVNULL
subprocess.Popen(["sleep", "infinity"], start_new_session=True, pass_fds=[LOCK.fileno()], stdout=QUIET, stderr=QUIET)


def crash_at(step: int, is_last_rank: bool) -> None:
    if is_last_rank and ATTEMPT < 2 and step == 105 * (ATTEMPT + 1):
        # An attempt that began in place and fails within 10 s gets new pods.
        time.sleep(max(0.0, ATTEMPT * (BEGAN + 11 - time.monotonic())))
        raise KeyError(f"attempt {ATTEMPT}")


def train_with_pytorch() -> None:
    os.environ["STEP_SECONDS"] = "0"
    sys.path.append("/example")
    import checkpoint

    make_batch = checkpoint.make_batch

    def make_batch_or_crash(seed: int, rows: int = 64) -> Any:  # noqa: ANN401
        crash_at(seed // 3, seed % 3 == 2)
        return make_batch(seed, rows)

    checkpoint.make_batch = make_batch_or_crash
    checkpoint.main()


def train_with_mpi() -> None:
    import numpy as np
    from mpi4py import MPI

    world, saved = MPI.COMM_WORLD, Path("/tmp/state.npy")

    def advance(weights: np.ndarray, step: int) -> np.ndarray:
        rows = np.random.default_rng([step, world.rank]).normal(size=(16, 4))
        return weights - 0.001 * world.allreduce(rows.T @ (rows @ weights - rows.sum(axis=1)))

    state = world.bcast(np.load(saved) if saved.exists() else np.zeros(5))
    first, weights = int(state[0]) + 1, state[1:]
    for step in range(first, 301):
        crash_at(step, world.rank == world.size - 1)
        weights = advance(weights, step)
        if world.rank == 0 and step % 10 == 0:
            np.save(saved, [step, *weights])
    undisturbed = np.zeros(4)
    for step in range(1, 301):
        undisturbed = advance(undisturbed, step)
    print(f"resumed at {first}, same weights: {np.array_equal(weights, undisturbed)}")


if "OMPI_COMM_WORLD_RANK" in os.environ:
    train_with_mpi()
else:
    train_with_pytorch()
