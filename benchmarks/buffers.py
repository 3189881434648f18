"""Reading and writing some rows of a large tree."""

import numpy as np
import torch
from tensordict import TensorDict

import treetorch as tt

from .batching import tabular
from .harness import Case

CAPACITY, ROW = 10_000, 4321


def transition():
    """What a step of an environment gives: 7 leaves."""
    return {
        "obs": np.random.rand(17).astype(np.float32),
        "next_obs": np.random.rand(17).astype(np.float32),
        "action": np.random.rand(6).astype(np.float32),
        "reward": 0.25,
        "step": 7,
        "terminated": False,
        "truncated": True,
    }


def numpy_buffer():
    def column(value):
        dtype = np.float32 if isinstance(value, float) else np.asarray(value).dtype
        return np.zeros((CAPACITY, *np.shape(value)), dtype)

    return {key: column(value) for key, value in transition().items()}


def tensor_buffer():
    return {key: torch.tensor(array) for key, array in numpy_buffer().items()}


def by_hand(buffer, idx, values):
    def write():
        for key, value in values.items():
            buffer[key][idx] = value
        return buffer

    return write


def with_tensordict(buffer, idx, values, batch_dims):
    shape = next(iter(buffer.values())).shape[:batch_dims]
    tensordict, given = TensorDict(buffer, shape), TensorDict(values, shape[1:])

    def write():
        tensordict[idx] = given
        return tensordict

    return write


def writing_tensors(name, make_buffer, idx, values, batch_dims):
    ours = make_buffer()
    peers = {
        "torch by hand": by_hand(make_buffer(), idx, values),
        "tensordict": with_tensordict(make_buffer(), idx, values, batch_dims),
    }
    return Case(f"assign_, {name}", lambda: tt.assign_(ours, idx, values), peers)


def writing_steps(name, step):
    def make_buffer():
        return {key: x.new_zeros(8, *x.shape) for key, x in step.items()}

    return writing_tensors(name, make_buffer, 3, step, 2)


def writing_numpy(kind, ours):
    values = transition()
    return Case(
        f"assign_, one row of 7 NumPy arrays and numbers, into {kind}",
        lambda: tt.assign_(ours, ROW, values),
        {"NumPy by hand": by_hand(numpy_buffer(), ROW, values)},
    )


def reading(name, data, count):
    total = len(next(iter(data.values())))
    tensordict, rows = TensorDict(data, [total]), torch.randperm(total)[:count]
    return Case(
        f"index, {name}",
        lambda: tt.index(data, rows),
        {"tensordict": lambda: tensordict[rows]},
        limit=lambda: [leaf.index_select(0, rows) for leaf in data.values()],
        others={"torch by hand": lambda: {key: leaf[rows] for key, leaf in data.items()}},
    )


def cases():
    data = tabular()
    yield reading("256 of 200,000 rows", data, 256)
    yield reading("64 large images", {"image": torch.randn(256, 3, 224, 224)}, 64)
    tensordict = TensorDict(data, [200_000])
    yield Case(
        "split, 200,000 rows into 100",
        lambda: tt.split(data, 2000),
        {"tensordict": lambda: tensordict.split(2000)},
        limit=lambda: [leaf.split(2000) for leaf in data.values()],
    )
    blank = tensor_buffer()
    row = {key: torch.tensor(x, dtype=blank[key].dtype) for key, x in transition().items()}
    yield writing_tensors("one row of 7 tensors", tensor_buffer, ROW, row, 1)
    yield writing_numpy("arrays", numpy_buffer())
    yield writing_numpy("tensors", tensor_buffer())
    yield writing_steps("a step of 64 environments", tabular(64))
    frames = {"image": torch.randn(16, 3, 224, 224), "reward": torch.randn(16)}
    yield writing_steps("a step of 16 large images", frames)
