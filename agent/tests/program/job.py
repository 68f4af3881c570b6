"""A launcher that has a rank of its own, as torchrun does, and starts ranks that each fork a helper."""

import os
import subprocess
import sys
import threading


def all_reduce() -> None:
    os.write(1, f"waiting {os.environ['RANK']}\n".encode())
    threading.Event().wait()


def load_batch(depth: int) -> None:
    if depth:
        load_batch(depth - 1)
    all_reduce()


if sys.argv[1] == "launch":
    for rank in range(int(sys.argv[2])):
        subprocess.Popen([sys.executable, __file__, "train"], env={**os.environ, "RANK": str(rank)})
    os.wait()
elif os.fork() == 0:
    threading.Event().wait()
else:
    threading.Thread(target=threading.Event().wait).start()
    if os.environ["RANK"] == "1":
        load_batch(500)
    all_reduce()
