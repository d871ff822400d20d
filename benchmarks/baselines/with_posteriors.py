"""The SGLD of `posteriors`, on PyTorch, as its documentation runs it: one `update` a step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import posteriors
import torch
from torch.nn import functional

from benchmarks.tasks.targets import STRIDE, Target


def log_density(target: Target, scale: float) -> Callable[[torch.Tensor, Any], torch.Tensor]:
    """Under the prior N(0, scale²·I)."""
    sizes = np.diff([0, *target.cuts]).tolist()

    def function(weights: torch.Tensor, batch: Any) -> torch.Tensor:
        x, y = batch
        parts = [part.reshape(shape) for part, shape in zip(weights.split(sizes), target.shapes, strict=True)]
        for kernel, bias in zip(parts[:-2:2], parts[1:-2:2], strict=True):
            if kernel.ndim == 4:
                x = functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), bias, STRIDE)
                x = x.permute(0, 2, 3, 1).relu()
            else:
                x = torch.addmm(bias, x, kernel).relu()
        logits = torch.addmm(parts[-1], x.flatten(1), parts[-2])
        if logits.shape[1] == 1:
            loss = functional.binary_cross_entropy_with_logits(logits[:, 0], y.float())
        else:
            loss = functional.cross_entropy(logits, y)
        return -len(target.y) * loss - weights.square().sum() / (2 * scale**2)

    return function


def sgld(target: Target, scale: float, chains: int, batch_size: int, step_size: float, device: str) -> Any:
    """`run(steps)`. Several chains are one `vmap`, and share batches."""
    one = log_density(target, scale)
    x, y = torch.tensor(target.x, device=device), torch.tensor(target.y, dtype=torch.int64, device=device)

    def log_posterior(weights: torch.Tensor, batch: Any) -> Any:
        value = one(weights[0], batch) if chains == 1 else torch.vmap(one, (0, None))(weights, batch).sum()
        return value, torch.zeros(0)

    transform = posteriors.sgmcmc.sgld.build(log_posterior, step_size)
    state = transform.init(scale * torch.randn(chains, target.cuts[-1], device=device))

    def run(steps: int) -> np.ndarray:
        for index in torch.randint(len(y), (steps, batch_size), device=device):
            transform.update(state, (x[index], y[index]), inplace=True)
        return state.params.cpu().numpy()

    return run
