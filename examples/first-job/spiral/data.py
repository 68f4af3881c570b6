"""Synthetic data."""

import torch


def batch(seed: int, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The same seed gives the same rows, so a job that resumes repeats exactly the steps that it lost."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(2, (rows,), generator=generator)
    radius = 0.2 + torch.rand(rows, generator=generator)
    angle = 4 * radius + torch.pi * labels
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), labels
