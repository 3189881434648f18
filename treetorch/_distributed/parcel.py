"""Pickling a value without its tensors, whose bytes travel together in one buffer."""

import io
import math
import pickle
from typing import Any

import torch
from torch import Tensor

from .._arrays.basics import is_ordinary

_ALIGNMENT = 16

# Where a tensor starts in the buffer, its shape and dtype, and the type of its device.
_Header = tuple[int, tuple[int, ...], torch.dtype, str]


class Parcel(pickle.Pickler):
    """Plain pickle would send the whole storage behind each view, and name the sender's device."""

    def __init__(self, value: object, device: torch.device) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self._size = _ALIGNMENT
        self._tensors: dict[int, tuple[_Header, Tensor]] = {}
        self.dump(value)
        self.pickled = file.getvalue()
        self.buffer = torch.zeros(self._size, dtype=torch.uint8, device=device)
        self._devices: dict[str, torch.device] = {}
        for header, tensor in self._tensors.values():
            _view(self.buffer, header).copy_(tensor)
            self._devices.setdefault(tensor.device.type, tensor.device)

    def persistent_id(self, obj: object) -> _Header | None:
        if not (isinstance(obj, Tensor) and is_ordinary(obj)) or obj.is_meta:
            return None
        if id(obj) not in self._tensors:
            self._tensors[id(obj)] = (self._size, tuple(obj.shape), obj.dtype, obj.device.type), obj
            self._size += -(-obj.nbytes // _ALIGNMENT) * _ALIGNMENT
        return self._tensors[id(obj)][0]

    def open(self, pickled: bytes, buffer: Tensor) -> Any:
        """Another rank's value, with each tensor on this rank's device of the same type."""
        return _Opener(pickled, buffer, self._devices).load()


class _Opener(pickle.Unpickler):
    def __init__(self, pickled: bytes, buffer: Tensor, devices: dict[str, torch.device]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._buffer, self._devices = buffer, devices

    def persistent_load(self, header: _Header) -> Tensor:
        return _view(self._buffer, header).to(self._devices.get(header[3], header[3]))


def _view(buffer: Tensor, header: _Header) -> Tensor:
    start, shape, dtype, _ = header
    return buffer[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
