"""Sums a tensor over every GPU of a job, which shows that NCCL works between its pods."""

import os

import torch
import torch.distributed as dist


def main() -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    total = torch.ones(1, device="cuda")
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} on {torch.cuda.get_device_name()} counts {total.item():.0f} GPUs")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
