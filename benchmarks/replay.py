"""A step of a replay buffer."""

import itertools

import numpy as np
import torch
from tensordict import TensorDict

import treetorch as tt

from .buffers import transition
from .harness import Case


def replaying(capacity):
    """Write one transition and sample 256 as tensors. Each step has new rows, drawn beforehand."""
    values, drawn = transition(), torch.randint(capacity, (1024, 256))
    ours = tt.allocate({**values, "reward": np.float32(0)}, capacity)
    for column in ours.values():
        column.random_(2)
    arrays = {key: column.numpy().copy() for key, column in ours.items()}
    tensordict = TensorDict(ours, [capacity]).clone()

    def with_treetorch(row, rows):
        tt.assign_(ours, row, values)
        return tt.index(ours, rows)

    def with_numpy(row, rows):
        for key, value in values.items():
            arrays[key][row] = value
        return {key: torch.from_numpy(array.take(rows, 0)) for key, array in arrays.items()}

    def with_brackets(row, rows):
        for key, value in values.items():
            arrays[key][row] = value
        return {key: torch.from_numpy(array[rows]) for key, array in arrays.items()}

    def with_a_tensordict(row, rows):
        tensordict[row] = values
        return tensordict[rows]

    def stepping(step, samples):
        steps = itertools.cycle(zip(drawn[:, 0].tolist(), samples, strict=True))
        return lambda: step(*next(steps))

    name = f"a step of a replay buffer of {capacity:,}"
    step = stepping(with_treetorch, drawn)
    usual = {
        "NumPy with [rows] for take": stepping(with_brackets, drawn.numpy()),
        "tensordict": stepping(with_a_tensordict, drawn),
    }
    return Case(name, step, {"NumPy by hand": stepping(with_numpy, drawn.numpy())}, others=usual)


def cases():
    yield replaying(10_000)
    yield replaying(1_000_000)
