"""Shuffling with `torch.randperm`, and the orders of the states up to version 3, which did so."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays.memory import check_size
from .._tree.errors import BadArgument
from .grouped import Grouped
from .order import Epoch, Given, Order, Shuffled, epoch_seed

_SAMPLED_ROWS = 1024
# A state of version 1 has no fingerprint. This is one of the torch that such states were made with.
_VERSION_1_SAMPLE = (1000, "e557b31a69b4f0e1")


def permutation(count: int, generator: torch.Generator | None) -> Tensor:
    device = "cpu" if generator is None else generator.device
    check_size(8 * count, f"the order of {count:,} rows", "Shuffle fewer at a time.")
    return torch.randperm(count, generator=generator, device=device).cpu()


class _ShuffledByTorch(Shuffled):
    @functools.cached_property
    def shuffler(self) -> str:
        return _fingerprint(self.rows)

    def epoch(self, seed: int, number: int) -> Epoch:
        return Given(self.rows, permutation(self.rows, _generator(seed, number))).epoch()


class _GroupedByTorch(Grouped):
    @functools.cached_property
    def shuffler(self) -> str:
        return _fingerprint(self.rows)

    def epoch(self, seed: int, number: int) -> Epoch:
        generator = _generator(seed, number)
        rows, batches = (permutation(n, generator).numpy() for n in (self.rows, self.batch_count))
        kept = rows[: self.length]
        by_length = torch.from_numpy(kept[np.argsort(self.buckets[kept], kind="stable")])
        rows_at = Given(self.rows, by_length).epoch().rows_at
        return Epoch(rows_at, lambda numbers: self.spans_of(batches[numbers]))


def shuffled_as_in(state: Mapping[str, Any], order: Order) -> Order:
    """`order`, or the like order of torch's shuffling if `state` was made with that."""
    stored = state.get("order")
    if order.shuffler in (None, stored):
        return order
    earlier = (_GroupedByTorch if isinstance(order, Grouped) else _ShuffledByTorch)(**order.fields)
    if stored is None:
        own, stored = _fingerprint(_VERSION_1_SAMPLE[0]), _VERSION_1_SAMPLE[1]
    else:
        own = str(earlier.shuffler)
    if own != stored:
        raise BadArgument(
            ValueError,
            f"torch {torch.__version__} shuffles in another order than the state refers to. Resume "
            'with the torch that saved it, or start the epoch anew: set_epoch(state["epoch"]).',
        )
    return earlier


def _generator(seed: int, epoch: int) -> torch.Generator:
    return torch.Generator().manual_seed(epoch_seed(seed, epoch))


def _fingerprint(count: int) -> str:
    """How this torch shuffles that many rows. It does not promise the same in every release."""
    sample = permutation(count, _generator(0, 0))[:: -(-count // _SAMPLED_ROWS)].tolist()
    return hashlib.sha256(str(sample).encode()).hexdigest()[:16]
