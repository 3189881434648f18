"""Drawing examples and batches from a dataset."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .._arguments import check_generator, integer
from .._orders.torch_shuffle import permutation
from .._tree.errors import BadArgument, brief, verb
from ._kinds import dataset_length, is_tree
from ._tree_dataset import dataset_of


@verb
def random_batch_input(
    dataset: Any, batch_size: int, generator: torch.Generator | None = None
) -> Iterator[tuple[Any, bool]]:
    """Endless `(batch, epoch_ended)` pairs from a tree, or a dataset that takes an index tensor.

    Every batch is full. Each epoch holds each row once, in a fresh order, and a batch that spans
    two epochs holds no row twice. `epoch_ended` is true on the batch that completes an epoch.

    Examples:
        >>> batches = tt.data.random_batch_input(torch.arange(5), 2)
        >>> [next(batches)[1] for _ in range(5)]
        [False, False, True, False, True]
    """
    check_generator(generator)
    if is_tree(dataset):
        dataset = dataset_of(dataset)
    elif isinstance(dataset, list):
        raise BadArgument(TypeError, "a list of samples takes no index tensor. Collate it first.")
    count = dataset_length(dataset)
    if integer("batch_size", batch_size, 1) > count:
        raise BadArgument(ValueError, f"batch_size {batch_size} is more than the {count} rows.")
    return ((dataset[rows], ended) for rows, ended in _endless_rows(count, batch_size, generator))


def _endless_rows(
    count: int, batch_size: int, generator: torch.Generator | None
) -> Iterator[tuple[torch.Tensor, bool]]:
    order = permutation(count, generator)
    while True:
        while len(order) > batch_size:
            yield order[:batch_size], False
            order = order[batch_size:]
        fresh = permutation(count, generator)
        head = fresh[~torch.isin(fresh, order)][: batch_size - len(order)]
        yield torch.cat([order, head]), True
        # Shuffled again, or the rows that `head` passed over would come up early.
        rest = fresh[~torch.isin(fresh, head)]
        order = rest[permutation(len(rest), generator)]


@verb
def sampler_to_iterator(dataset: Any, sampler: Iterable[object]) -> Iterator[Any]:
    """The example for each index of `sampler`, and a list of them for each list or tuple.

    Examples:
        >>> list(tt.data.sampler_to_iterator(["a", "b", "c"], [2, (0, 1)]))
        ['c', ['a', 'b']]
    """
    if not hasattr(dataset, "__getitem__"):
        raise BadArgument(TypeError, f"cannot index {brief(dataset)}.")
    return (
        [dataset[i] for i in key] if isinstance(key, list | tuple) else dataset[key]
        for key in sampler
    )
