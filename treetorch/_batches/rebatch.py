"""`rebatch`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch

from .._arguments import check_generator, check_trees, integer
from .._arrays import kernels
from .._arrays.basics import Positions
from .._orders.shares import even_plan
from .._orders.torch_shuffle import permutation
from .._padding.option import PadOption
from .._padding.spec import paddings_by_name
from .._rows.kinds import WITH_ROWS, Classifier
from .._rows.rows import Rows, as_rows, flatten_rows
from .._rows.selection import rows_at
from .._tree.builds import flatten, flatten_many
from .._tree.errors import BadArgument, Fault, named_lazily, verb
from .._tree.nodes.base import ROWS
from .._views.shards import pooled
from .reading import read_batches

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
    paddings_by_name(pad)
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
        self.waiting: list[Rows] = []
        self.numbers: list[int] = []  # of the inputs that they came from
        self.count = 0
        self.model: object = None  # the first tree without its rows

    def batches(self, trees: Iterable[object], drop_last: bool) -> Iterator[Any]:
        number = 0
        for tree in trees:
            rows = self._rows_of(tree, number)
            del tree  # or it would be held while the next is loaded
            if rows is not None:
                yield from self._add(rows, number)
            del rows
            number += 1  # noqa: SIM113 (`enumerate` would hold the tree too)
        if self.count:
            yield from self._release(self.count % self.batch_size if drop_last else 0)

    def _rows_of(self, tree: object, number: int) -> Rows | None:
        """With its leaves in the order of the first tree's, or None if it has no rows."""
        try:
            # Later trees must have the constants of the first, so only that one can leave a doubt.
            rows = flatten_rows(tree) if self.numbers else as_rows(tree)
        except Fault as fault:
            if _is_only_empty_lists(tree):
                return None
            fault.problem += f" in input {number}"
            raise
        if not rows.count:  # an empty table may not tell the kinds of its columns
            return None
        if not self.numbers:
            self.model = rows.build(_part_of(rows, range(0)).values)
            return rows
        try:
            groups, _ = flatten_many([self.model, tree], Classifier().are_columns, ROWS)
        except Fault as fault:
            raise _renumbered(fault, [self.numbers[0], number]) from fault.__cause__
        return self.waiting[0].like([value for _, value in groups], rows.count)

    def _add(self, rows: Rows, number: int) -> Iterator[Any]:
        self.count += rows.count
        self.numbers.append(number)
        if self.count < (self.buffer or self.batch_size):
            self.waiting.append(_part_of(rows, range(rows.count)))
            return
        self.waiting.append(rows)
        # Half the buffer goes at once, so a row is copied a few times, however small the trees.
        half = (self.buffer or 0) // 2
        kept = half - (half - self.count) % self.batch_size
        yield from self._release(kept if kept >= 0 else self.count % self.batch_size)

    def _release(self, kept: int) -> Iterator[Any]:
        """The batches of all but `kept` rows."""
        if self.buffer is None:
            # One batch has rows of several trees. The others are read straight from the last.
            *earlier, rows = self.waiting
            head = range(min((rows.count - self.count) % self.batch_size, rows.count))
            joint = self._joined([*earlier, _part_of(rows, head)])
            if joint.count and kept < self.count:
                yield from self._read(joint, range(joint.count))
            positions: Positions = range(len(head), rows.count)
        else:
            rows = self._pooled(self.waiting)
            positions = permutation(rows.count, self.generator)
        released = max(len(positions) - kept, 0)
        yield from self._read(rows, positions[:released])
        self.waiting, self.count = [_part_of(rows, positions[released:])], kept
        del self.numbers[1:]

    def _read(self, rows: Rows, positions: Positions) -> Iterator[Any]:
        return read_batches(rows.padded(self.pad), [even_plan(positions, self.batch_size)])

    def _joined(self, pieces: list[Rows]) -> Rows:
        groups = [list(values) for values in zip(*[rows.values for rows in pieces], strict=True)]
        joined, declined = kernels.join(groups, stacks=False)
        count = sum(rows.count for rows in pieces)
        return self._pooled(pieces) if declined else pieces[0].like(joined, count)

    def _pooled(self, pieces: list[Rows]) -> Rows:
        groups = [list(values) for values in zip(*[rows.values for rows in pieces], strict=True)]
        try:
            return pooled(groups, pieces[0].structure, self.pad, promotes=False)[0]
        except Fault as fault:
            raise _renumbered(fault, self.numbers) from fault.__cause__


def _renumbered(fault: Fault, numbers: list[int]) -> Fault:
    """The inputs that it names were some of the stream's, which have those numbers."""
    fault.problem = re.sub(r"(?<=input )\d+", lambda x: str(numbers[int(x[0])]), fault.problem)
    return fault


def _part_of(rows: Rows, positions: Positions) -> Rows:
    return rows.like(rows.take(rows_at(positions)), len(positions))


def _is_only_empty_lists(tree: object) -> bool:
    """And constants. That is a table of text that was filtered down to nothing."""
    values, _ = flatten(tree, Classifier().may_be_column, ROWS)
    with_rows = [x for x in values if type(x) is list or isinstance(x, WITH_ROWS)]
    return bool(with_rows) and all(type(x) is list and not x for x in with_rows)
