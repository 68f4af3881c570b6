"""Trains a small classifier. Start it with torchrun. LR, BATCH, STEPS and OUTPUT in the environment change it."""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from spiral import checkpoint, data, model


def main() -> None:
    has_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if has_gpu else torch.device("cpu")
    if has_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if has_gpu else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()

    steps, batch = int(os.environ.get("STEPS", "300")), int(os.environ.get("BATCH", "64"))
    output = Path(os.environ.get("OUTPUT", "output"))
    network = model.build().to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=float(os.environ.get("LR", "0.01")))
    done = checkpoint.load(output, network, optimizer)
    parallel = nn.parallel.DistributedDataParallel(network)
    if rank == 0:
        print(f"training on {world_size} ranks from step {done}")

    board = None
    if rank == 0 and os.environ.get("TENSORBOARD"):
        from torch.utils.tensorboard import SummaryWriter

        board = SummaryWriter(output)

    for step in range(done + 1, steps + 1):
        points, labels = data.batch(seed=step * world_size + rank, rows=batch)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(parallel(points.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        if rank == 0 and (step % 100 == 0 or step == steps):
            checkpoint.save(output, step, network, optimizer)
            print(f"step {step}/{steps} loss={loss.item():.4f}")
            if board:
                board.add_scalar("loss", loss.item(), step)

    if rank == 0:
        torch.save(network.state_dict(), output / "model.pt")
        print(f"saved {output / 'model.pt'}")
    if board:
        board.close()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
