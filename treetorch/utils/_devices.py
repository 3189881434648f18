"""Choosing and naming a device."""

import torch

from .._arguments import integer
from .._tree.errors import verb


def get_default_device() -> torch.device:
    """The CUDA device if there is one, or else the CPU."""
    return torch.device(get_gpu_name_if_available())


@verb
def get_gpu_name_if_available(gpu_index: int | None = None) -> str:
    """`"cuda"` or `"cuda:N"` if CUDA is available, or else `"cpu"`."""
    if gpu_index is not None:
        gpu_index = integer("gpu_index", gpu_index, 0)
    if not torch.cuda.is_available():
        return "cpu"
    return "cuda" if gpu_index is None else f"cuda:{gpu_index}"


def get_device_name(device: torch.device | str) -> str:
    """The name of `device`, with its index if it has one.

    Examples:
        >>> tt.utils.get_device_name(torch.device("cuda", 0))
        'cuda:0'
    """
    try:
        return str(torch.device(device))
    except RuntimeError as error:
        raise ValueError(f"get_device_name: {error}") from None
