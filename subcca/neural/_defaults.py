"""Run under torch's own defaults, whatever the calling thread has set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Gradients on, autocast off, and new tensors on the CPU.

    The default dtype belongs to the whole process, so it is left alone, and tensors name theirs.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            # Only the outermost block empties the cache, so it would keep the first step's weights.
            stack.enter_context(torch.autocast(device, enabled=False, cache_enabled=False))
        if not torch.empty(0).is_cpu:  # this context slows every operation
            stack.enter_context(torch.device("cpu"))
        yield
