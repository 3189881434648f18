"""Making one tree of many, and back."""

import dataclasses

import delu
import numpy as np
import torch
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import treetorch as tt

from .harness import Case


@dataclasses.dataclass
class Transition:
    state: np.ndarray
    action: np.ndarray
    reward: float
    step: int
    name: str


def transition(number):
    state, action = np.random.rand(32).astype(np.float32), np.random.randint(9, size=4)
    return Transition(state, action, number / 7, number, f"episode {number}")


def nested(sample):
    inputs = {"state": sample.state, "action": sample.action}
    return {
        "inputs": inputs,
        "reward": sample.reward,
        "info": {"step": sample.step, "name": sample.name},
    }


def tensors(*rows):
    inputs = {"x": torch.randn(*rows, 32), "ids": torch.randint(9, (*rows, 8))}
    return {"inputs": inputs, "y": torch.randn(rows)}


def by_leaf(trees):
    inputs = [tree["inputs"] for tree in trees]
    return [x["x"] for x in inputs], [x["ids"] for x in inputs], [tree["y"] for tree in trees]


def collation():
    records = [transition(number) for number in range(256)]
    dicts = [nested(record) for record in records]
    states, actions, rewards, steps, _ = zip(*(vars(r).values() for r in records), strict=True)

    def limit():
        arrays = np.concatenate(states), np.concatenate(actions), np.array(rewards), np.array(steps)
        return [torch.from_numpy(array) for array in arrays]

    yield Case(
        "collate, 256 nested samples of NumPy arrays, numbers and strings",
        lambda: tt.collate(dicts),
        {"default_collate": lambda: default_collate(dicts)},
        limit,
    )
    yield Case(
        "collate, the same as dataclasses",
        lambda: tt.collate(records),
        {"default_collate": lambda: Transition(**default_collate(list(map(vars, records))))},
        limit,
    )
    samples = [tensors() for _ in range(256)]
    columns = by_leaf(samples)
    yield Case(
        "collate, 256 nested samples of tensors",
        lambda: tt.collate(samples),
        {"default_collate": lambda: default_collate(samples)},
        lambda: [torch.stack(column) for column in columns],
    )
    batch = default_collate(samples)
    tensordict = TensorDict(batch, [256])
    yield Case(
        "uncollate, 256 rows",
        lambda: tt.uncollate(batch),
        {"tensordict": lambda: tensordict.unbind(0)},
        limit=lambda: [x.unbind() for x in (*batch["inputs"].values(), batch["y"])],
    )


def padding():
    lengths = torch.randint(8, 129, (256,))
    sequences = [torch.randint(30_000, (length,)) for length in lengths.tolist()]
    lists = [sequence.tolist() for sequence in sequences]
    mask = torch.arange(lengths.max()) < lengths[:, None]

    def limit():
        return torch.zeros(mask.shape, dtype=torch.int64).masked_scatter_(
            mask, torch.cat(sequences)
        )

    yield Case(
        "padded collate, 256 tensors of 8 to 128 tokens",
        lambda: tt.collate(sequences, pad=0),
        {"pad_sequence": lambda: pad_sequence(sequences, batch_first=True)},
        limit,
    )
    yield Case(
        "padded collate, the same as lists",
        lambda: tt.collate(lists, pad=0),
        {"pad_sequence": lambda: pad_sequence(list(map(torch.tensor, lists)), batch_first=True)},
    )


def concatenation(name, batches):
    tensordicts = [TensorDict(batch, batch["y"].shape) for batch in batches]
    columns = by_leaf(batches)
    return Case(
        f"cat, {name}",
        lambda: tt.cat(batches),
        {"delu": lambda: delu.cat(batches), "tensordict": lambda: torch.cat(tensordicts)},
        lambda: [torch.cat(column) for column in columns],
    )


def large_leaves():
    images = [{"image": torch.randn(3, 224, 224), "label": label} for label in range(32)]
    yield Case(
        "collate, 32 large images",
        lambda: tt.collate(images),
        {"default_collate": lambda: default_collate(images)},
    )
    sounds = [torch.randn(length) for length in torch.randint(80_000, 160_000, (32,)).tolist()]
    yield Case(
        "padded collate, 32 long sounds",
        lambda: tt.collate(sounds, pad=0),
        {"pad_sequence": lambda: pad_sequence(sounds, batch_first=True)},
    )
    yield concatenation("16 large batches", [tensors(8192) for _ in range(16)])


def cases():
    yield from collation()
    yield from padding()
    batches = [tensors(32) for _ in range(256)]
    yield concatenation("256 nested batches", batches)
    sizes = torch.randint(16, 49, (256,)).tolist()
    yield concatenation("the same of uneven sizes", [tensors(size) for size in sizes])
    tensordicts = [TensorDict(batch, [32]) for batch in batches]
    columns = by_leaf(batches)
    yield Case(
        "stack, 256 nested batches",
        lambda: tt.stack(batches),
        {"tensordict": lambda: torch.stack(tensordicts)},
        lambda: [torch.stack(column) for column in columns],
    )
    yield from large_leaves()
