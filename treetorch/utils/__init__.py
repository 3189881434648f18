"""Helpers for tensors, models and devices."""

from ._devices import get_default_device, get_device_name, get_gpu_name_if_available
from ._models import flatten_parameters, get_total_parameters
from ._objects import get_tensors, identity, is_namedtuple
from ._tensors import lengths_to_mask, to_tensor, torch_equals_ignore_index

__all__ = [
    "flatten_parameters",
    "get_default_device",
    "get_device_name",
    "get_gpu_name_if_available",
    "get_tensors",
    "get_total_parameters",
    "identity",
    "is_namedtuple",
    "lengths_to_mask",
    "to_tensor",
    "torch_equals_ignore_index",
]
