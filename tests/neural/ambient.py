"""What a caller may have set in torch. The meta device stands in for a GPU."""

from contextlib import contextmanager

import torch


@contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


AMBIENT = {
    "autocast": lambda: torch.autocast("cpu"),
    "half autocast": lambda: torch.autocast("cpu", torch.float16),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "float64": lambda: default_dtype(torch.float64),
    "float16": lambda: default_dtype(torch.float16),
    "default device": lambda: default_device("meta"),
    "device block": lambda: torch.device("meta"),
}


def state():
    new = torch.empty(0)
    return (
        *(new.device, new.dtype, torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        *(torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")),
        *(torch.is_autocast_cache_enabled(), torch.get_rng_state().tolist()),
    )


@contextmanager
def ambient(name):
    """Also checks that the block leaves the state as it found it."""
    with AMBIENT[name]():
        before = state()
        yield
        assert state() == before
