"""`Subset`: a position is looked up in a list of positions."""

import functools
from collections.abc import Sequence
from typing import TypeVar, final

from .._arrays.indexing import Positions, as_positions, gather
from .._rows.rows import Rows, TreeOrView, rows_of_data
from .._rows.selection import chosen_rows
from .._tree.classes import Array
from .._tree.errors import verb
from .view import Recipe, SelectedRows, Selection, ViewOfRows

T = TypeVar("T")


@final
class Subset(ViewOfRows[T]):
    """Some rows of `data`, as if `index` had taken them, but not copied.

    Args:
        data: A tree, or another view.
        rows: Positions, which may repeat, a mask or a slice.

    Examples:
        >>> data = {"x": torch.arange(6), "split": list("aababb")}
        >>> held_out = tt.data.Subset(data, [name == "b" for name in data["split"]])
        >>> next(tt.iter_batches(held_out, 2))
        {'x': tensor([2, 4]), 'split': ['b', 'b']}
    """

    @verb
    def __init__(self, data: TreeOrView[T], rows: Array | Sequence[int] | slice) -> None:
        source = rows_of_data(data)
        self._rows = self._rows_over(source, chosen_rows("rows", rows, source.count))

    @staticmethod
    def _rows_over(data: Rows, rows: Positions) -> Rows:
        selection = Selection(len(rows), data.count, functools.partial(among, rows), True)
        recipe = Recipe("Subset", [data], {"rows": rows}, {"rows": rows})
        selected = SelectedRows.of_data(recipe, data, selection)
        selected.blocks = data.blocks and data.blocks.at(rows)
        return selected


def among(rows: Positions, wanted: Positions) -> Positions:
    """`rows[wanted]`. Of two ranges, that is a range."""
    if not isinstance(rows, range):
        return gather(rows, as_positions(wanted))  # type: ignore[no-any-return]
    if not isinstance(wanted, range):
        return wanted * rows.step + rows.start
    start, step = rows.start + wanted.start * rows.step, wanted.step * rows.step
    return range(start, start + len(wanted) * step, step)
