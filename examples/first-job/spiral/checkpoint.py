"""Saving and resuming."""

from pathlib import Path

import torch
from torch import nn
from torch.optim import Optimizer


def save(folder: Path, step: int, network: nn.Module, optimizer: Optimizer) -> None:
    """Writes beside the checkpoint and then renames, so that a kill never leaves half a file."""
    folder.mkdir(parents=True, exist_ok=True)
    state = {"step": step, "network": network.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, folder / "checkpoint.tmp")
    (folder / "checkpoint.tmp").replace(folder / "checkpoint.pt")


def load(folder: Path, network: nn.Module, optimizer: Optimizer) -> int:
    """Returns the number of steps that are done."""
    if not (folder / "checkpoint.pt").exists():
        return 0
    state = torch.load(folder / "checkpoint.pt", map_location="cpu")
    network.load_state_dict(state["network"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])
