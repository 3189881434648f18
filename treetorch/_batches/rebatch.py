"""`rebatch`."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch

from .._arguments import check_generator, check_trees, integer
from .._arrays import kernels
from .._arrays.indexing import Positions
from .._orders.shares import even_plan
from .._orders.torch_shuffle import permutation
from .._padding.option import PadOption
from .._padding.spec import paddings_by_name
from .._rows.gaps import column_after_arrays, column_maker
from .._rows.kinds import WITH_ROWS, Classifier, count_of, leaf_of
from .._rows.rows import Rows, as_rows, checked_rows
from .._rows.selection import rows_at
from .._tree.builds import flatten, flatten_many
from .._tree.column import Column
from .._tree.errors import BadArgument, Fault, named_lazily, verb
from .._tree.nodes.base import ROWS
from .._tree.structure import each_leaf
from .._views.shards import groups_of, pooled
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
        self.count, self.seen = 0, -1  # the rows that wait, and the number of the latest input
        self.model: object = None  # the first tree without its rows

    def batches(self, trees: Iterable[object], drop_last: bool) -> Iterator[Any]:
        for tree in trees:
            yield from self._add(tree)
            del tree  # or it would be held while the next is loaded
        if self.count:
            yield from self._release(self.count % self.batch_size if drop_last else 0)

    def _rows_of(self, tree: object) -> Rows | None:
        """The rows of a tree, with its leaves in the order of the first tree's.

        None if it has none.
        """
        classifier = Classifier()
        try:
            if not self.waiting:
                rows = as_rows(tree)
                self.model = rows.build(rows.take(rows_at(range(0))))
                return rows if rows.count else None
            # Later trees must have the constants of the first, so only that one can leave a doubt.
            groups, structure = flatten_many([self.model, tree], classifier.are_columns, ROWS)
            if any(type(model) is not type(value) for model, value in groups):
                each_leaf(structure, functools.partial(_make_alike, classifier), groups)
            rows = checked_rows([value for _, value in groups], structure, classifier)
            return rows if rows.count else None
        except Fault as fault:
            if _has_no_rows(tree):  # an empty table may not tell the kinds of its columns
                return None
            if "input" not in fault.problem:
                fault.problem += " in input 1"
            raise _renumbered(fault, [*self.numbers[:1], self.seen, self.seen]) from fault.__cause__

    def _add(self, tree: object) -> Iterable[Any]:
        self.seen += 1
        rows = self._rows_of(tree)
        if rows is None:
            return ()
        self.count += rows.count
        self.numbers.append(self.seen)
        if self.count < (self.buffer or self.batch_size):
            self.waiting.append(_part_of(rows, range(rows.count)))
            return ()
        self.waiting.append(rows)
        # Half the buffer goes at once, so a row is copied a few times, however small the trees.
        half = (self.buffer or 0) // 2
        kept = half - (half - self.count) % self.batch_size
        return self._release(kept if kept >= 0 else self.count % self.batch_size)

    def _release(self, kept: int) -> Iterator[Any]:
        """The batches of all but `kept` rows."""
        if self.buffer is None:
            # One batch has rows of several trees. The others are read straight from the last.
            *earlier, rows = self.waiting
            head = range(min((rows.count - self.count) % self.batch_size, rows.count))
            joint = self._joint_batch([*earlier, _part_of(rows, head)])
            yield from joint if kept < self.count else ()
            positions: Positions = range(len(head), rows.count)
        else:
            rows = self._pooled(self.waiting)
            positions = permutation(rows.count, self.generator)
        released = max(len(positions) - kept, 0)
        yield from self._read(rows, positions[:released])
        self.waiting, self.count = [_part_of(rows, positions[released:])], kept
        del self.numbers[1:]

    def _read(self, rows: Rows, positions: Positions) -> Iterator[Any]:
        padded = rows.padded(self.pad if len(positions) else None)
        return read_batches(padded, [even_plan(positions, self.batch_size)])

    def _joint_batch(self, pieces: list[Rows]) -> Iterable[Any]:
        """One batch of all rows of the pieces, if they have any.

        This checks that they suit each other.
        """
        joined, declined = kernels.join(groups_of(pieces), stacks=False)
        count = sum([rows.count for rows in pieces])
        if count and not declined and self.pad is None:
            return [pieces[0].build(joined)]
        rows = self._pooled(pieces) if declined else pieces[0].like(joined, count)
        return self._read(rows, range(count))

    def _pooled(self, pieces: list[Rows]) -> Rows:
        try:
            return pooled(groups_of(pieces), pieces[0].structure, self.pad, promotes=False)[0]
        except Fault as fault:
            raise _renumbered(fault, self.numbers) from fault.__cause__


def _make_alike(classifier: Classifier, pair: list[Any]) -> None:
    """The batches that have gone out had the kind of the model, so the later tree must follow."""
    model, later = map(leaf_of, pair)
    if isinstance(model.value, Column) and later.arrays():
        pair[1] = column_maker([None])(later.value)
    if isinstance(later.value, Column) and model.arrays():
        raise column_after_arrays()
    classifier.first_of(pair)


def _renumbered(fault: Fault, numbers: list[int]) -> Fault:
    """The inputs that it names were some of the stream's, which have those numbers."""
    fault.problem = re.sub(r"(?<=input )\d+", lambda x: str(numbers[int(x[0])]), fault.problem)
    return fault


def _part_of(rows: Rows, positions: Positions) -> Rows:
    return rows.like(rows.take(rows_at(positions)), len(positions))


def _has_no_rows(tree: object) -> bool:
    values, _ = flatten(tree, Classifier().may_be_column, ROWS)
    counts = [count_of(x) for x in values if type(x) is list or isinstance(x, WITH_ROWS)]
    return set(counts) == {0}
