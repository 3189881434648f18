"""`rebatch`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch

from .._arguments import check_generator, check_trees, integer
from .._arrays import kernels
from .._arrays.basics import Positions
from .._arrays.pad import named_fills
from .._arrays.pad_spec import PadOption
from .._orders.shares import even_plan
from .._orders.torch_shuffle import permutation
from .._rows.kinds import Classifier
from .._rows.pooling import pooled_rows
from .._rows.ragged import Ragged
from .._rows.rows import Rows, as_rows, flatten_rows
from .._rows.take import take_rows
from .._tree.builds import flatten
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import BadArgument, Fault, named_lazily, verb
from .._tree.nodes.base import ROWS
from .padding import padders_for
from .source import BatchSource

T = TypeVar("T")


@verb
def rebatch(
    trees: Iterable[T],
    batch_size: int,
    *,
    shuffle_buffer: int | None = None,
    generator: torch.Generator | None = None,
    drop_last: bool = False,
    pad: PadOption = None,
) -> Iterator[T]:
    """Cut a stream of trees of any sizes into batches of one size, as they are asked for.

    Rows that wait for a later batch are copied before the next tree is asked for, so the stream
    may reuse its memory.

    Args:
        trees: Trees of one structure. There may be no end to them.
        batch_size: Rows in a batch.
        shuffle_buffer: Shuffle, holding at most this many rows beside the latest tree.
        generator: The source of that order.
        drop_last: Leave out a last batch that is not full.
        pad: As for `iter_batches`. Arrays whose other dimensions differ are padded as by `cat`.

    Examples:
        >>> list(tt.rebatch([torch.arange(3), torch.arange(3, 4), torch.arange(4, 7)], 2))
        [tensor([0, 1]), tensor([2, 3]), tensor([4, 5]), tensor([6])]
    """
    check_trees(trees)
    batch_size = integer("batch_size", batch_size, 1)
    check_generator(generator)
    named_fills(pad)
    if shuffle_buffer is not None:
        shuffle_buffer = integer("shuffle_buffer", shuffle_buffer, batch_size)
    elif generator is not None:
        raise BadArgument(ValueError, "a generator has no effect without a shuffle_buffer.")
    pool = _Pool(batch_size, shuffle_buffer, generator, pad)
    return named_lazily("rebatch", pool.batches(trees, drop_last))


class _Pool:
    """The trees whose rows wait for their batch. The first may be what was left of several."""

    def __init__(
        self, batch_size: int, buffer: int | None, generator: torch.Generator | None, pad: PadOption
    ) -> None:
        self.batch_size, self.buffer, self.generator, self.pad = batch_size, buffer, generator, pad
        self.waiting: list[Any] = []
        self.numbers: list[int] = []  # of the inputs that they came from
        self.count = self.trees_seen = 0

    def batches(self, trees: Iterable[object], drop_last: bool) -> Iterator[Any]:
        for tree in trees:
            yield from self._add(tree)
            del tree  # or it would be held while the next is loaded
        if self.count:
            yield from self._release(self.count % self.batch_size if drop_last else 0)

    def _add(self, tree: object) -> Iterator[Any]:
        self.trees_seen += 1
        try:
            # Later trees must have the constants of the first, so only that one can leave a doubt.
            rows = flatten_rows(tree) if self.numbers else as_rows(tree)
        except Fault as fault:
            if _is_only_empty_lists(tree):
                return
            fault.problem += f" in input {self.trees_seen - 1}"
            raise
        if not rows.count:  # an empty table may not tell the kinds of its columns
            return
        self.count += rows.count
        self.numbers.append(self.trees_seen - 1)
        if self.count < (self.buffer or self.batch_size):
            self.waiting.append(_copy_of(rows, range(rows.count)))
            return
        self.waiting.append(tree)
        # Half the buffer goes at once, so a row is copied a few times, however small the trees.
        half = (self.buffer or 0) // 2
        kept = half - (half - self.count) % self.batch_size
        yield from self._release(kept if kept >= 0 else self.count % self.batch_size)

    def _release(self, kept: int) -> Iterator[Any]:
        """The batches of all but `kept` rows."""
        rows, released = self._pooled(), self.count - kept
        order = (
            range(rows.count) if self.buffer is None else permutation(rows.count, self.generator)
        )
        source = BatchSource(rows, None, padders_for(rows, self.pad))
        yield from source.batches([even_plan(order[:released], self.batch_size)])
        self.waiting, self.count = [_copy_of(rows, order[released:])], kept
        del self.numbers[1:]

    def _pooled(self) -> Rows:
        try:
            return pooled_rows(self.waiting, self.pad, as_one=False)
        except Fault as fault:
            fault.problem = re.sub(r"(?<=input )\d+", self._renumbered, fault.problem)
            raise

    def _renumbered(self, place: re.Match[str]) -> str:
        return str(self.numbers[int(place[0])])


def _copy_of(rows: Rows, wanted: Positions) -> object:
    attempt = kernels.gather(rows.leaves, wanted, rows.count)
    everywhere = [wanted] * len(rows.leaves)
    return rows.build(
        kernels.finish(rows.structure, attempt, take_rows, rows.leaves, rows.kinds, everywhere)
    )


def _is_only_empty_lists(tree: object) -> bool:
    """And constants. That is a table of text that was filtered down to nothing."""
    classifier = Classifier()
    leaves, _ = flatten(tree, classifier.may_be_column, ROWS)
    with_rows = [leaf for leaf in leaves if isinstance(leaf, (list, Ragged, *ARRAY_TYPES))]
    return bool(with_rows) and all(type(leaf) is list and not leaf for leaf in with_rows)
