"""Seed torch for one fit, and leave its global state as it was."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

# Dropout and data sets draw from torch's global generators, so threads must take turns.
_turns = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    gpus = [device] if device.type == "cuda" else []
    with _turns, torch.random.fork_rng(gpus):
        reseed(seed, 0, device)
        yield


def reseed(seed: int, stage: int, device: torch.device) -> None:
    """Unlike ``torch.manual_seed``, this leaves other devices alone."""
    number = _number(seed, stage)
    torch.default_generator.manual_seed(number)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(number)


def own_generator(seed: int) -> torch.Generator:
    """For what need not use the global generators, and so need not wait for them."""
    return torch.Generator().manual_seed(_number(seed, 0))


def _number(seed: int, stage: int) -> int:
    return int(np.random.default_rng([seed, stage, 1]).integers(2**63))
