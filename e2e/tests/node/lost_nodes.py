"""The checkpointing example, as a rank that holds a lock for as long as it lives, on whichever node."""

import fcntl
import os
import signal
import sys
from pathlib import Path

RANKS = Path("/ranks")
RANK, ATTEMPT = os.environ["RANK"], os.environ["TRAINYARD_ATTEMPT"]


def hang() -> None:
    while True:
        signal.pause()


def train() -> None:
    os.environ["STEP_SECONDS"] = "0.1" if ATTEMPT == "0" else "0"
    sys.path.append("/example")
    import checkpoint

    # The first attempt never gets to its last checkpoint, however long the test takes to disturb it.
    save = checkpoint.save
    if ATTEMPT == "0":
        checkpoint.save = lambda step, *state: save(step, *state) if step < checkpoint.STEPS else hang()
    try:
        checkpoint.main()
    except RuntimeError as error:
        # Under NCCL a rank whose peer has gone does not fail, but hangs until it is killed.
        print(error)
        hang()


with (RANKS / f"{RANK}.lock").open("a") as lock:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        company = "alone"
    except BlockingIOError:
        company = "twice"
    with (RANKS / "starts").open("a") as starts:
        starts.write(f"{ATTEMPT} {RANK} {os.environ['NODE_NAME']} {company}\n")
    train()
