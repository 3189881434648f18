"""`from_table` and `to_table`."""

from collections.abc import Hashable, Iterable
from typing import Any

from .._tree.errors import verb


@verb
def from_table(table: object, /, columns: Iterable[Hashable] | None = None) -> dict[Any, Any]:
    """A dict with the rows that a table shows, and a field for each column. Needs pyarrow.

    Numbers become new tensors of their dtype, fixed-size lists tensors of more dimensions, lists
    of numbers `Ragged`s, structs dicts, and the rest `Column`s. A missing float is NaN. A missing
    integer, bool or list of numbers is an error.

    Args:
        table: A data frame of pandas or polars, an Arrow table or batch, or a `datasets.Dataset`.
            The named levels of a pandas index count as columns.
        columns: The names of those to convert, by default all.

    Examples:
        >>> import pandas as pd
        >>> tt.from_table(pd.DataFrame({"y": [1, 0], "ids": [[5, 6], [7]], "text": ["a", None]}))
        {'y': tensor([1, 0]), 'ids': Ragged(tensor([5, 6, 7]), tensor([0, 2, 3])),
         'text': Column(['a', None])}
    """
    from .reading import read_table

    return read_table(table, columns)


@verb
def to_table(tree: object, /) -> Any:
    """A `pyarrow.Table` with a copy of each row of `tree`. It undoes `from_table`.

    Each child of `tree` is a column, and a lone array is the column `value`. Deeper nodes are
    structs, and a constant is repeated. Static fields are left out.

    Examples:
        >>> tt.to_table({"y": torch.tensor([1, 0]), "name": ["a", "b"]}).to_pylist()
        [{'y': 1, 'name': 'a'}, {'y': 0, 'name': 'b'}]
    """
    from .writing import write_table

    return write_table(tree)
