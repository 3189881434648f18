"""`from_table`, the `TableView` that it gives with `copy=False`, and `to_table`."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, final, overload

from .._rows.rows import Rows
from .._tree.errors import verb
from .._views.view import ViewOfRows

Names: TypeAlias = Iterable[Hashable] | None
Stack: TypeAlias = Mapping[Any, Iterable[Hashable]] | None
Missing: TypeAlias = float | Mapping[Any, float | list[Any] | None] | None


@final
class TableView(ViewOfRows[dict[Any, Any]]):
    """The rows of a table, which stay in Arrow's buffers. `tt.from_table(copy=False)` makes it."""

    @classmethod
    def _restored_rows(cls, stored: dict[str, Any]) -> Rows:
        from .borrowing import restored_table_rows

        return restored_table_rows(stored)


def view_of(source: Any, options: Any) -> TableView:
    from .borrowing import table_rows

    view = TableView()
    view._rows = table_rows(source, options)
    return view


@overload
def from_table(
    table: object,
    /,
    columns: Names = None,
    *,
    stack: Stack = None,
    missing: Missing = None,
    copy: Literal[True] = True,
) -> dict[Any, Any]: ...
@overload
def from_table(
    table: object,
    /,
    columns: Names = None,
    *,
    stack: Stack = None,
    missing: Missing = None,
    copy: Literal[False],
) -> TableView: ...
@overload
def from_table(
    table: object,
    /,
    columns: Names = None,
    *,
    stack: Stack = None,
    missing: Missing = None,
    copy: bool,
) -> dict[Any, Any] | TableView: ...
@verb
def from_table(
    table: object,
    /,
    columns: Names = None,
    *,
    stack: Stack = None,
    missing: Missing = None,
    copy: bool = True,
) -> dict[Any, Any] | TableView:
    """A dict with the rows that a table shows, and a field for each column. Needs pyarrow.

    Numbers become new tensors of their dtype, fixed-size lists tensors of more dimensions, lists
    of numbers `Ragged`s, structs dicts, and the rest `Column`s. A missing float is NaN. Integers,
    bools and lists with gaps become a `Column` with `None`, unless `missing` fills them.

    Args:
        table: A data frame of pandas or polars, an Arrow table or batch, or a `datasets.Dataset`.
            A pandas index counts as a column, unless it is unnamed and of integers.
        columns: The names of those to convert, by default all.
        stack: Maps a new name to columns of numbers. They come as one matrix of their common dtype,
            and not also by themselves.
        missing: What every missing number becomes, a float too, while a missing list becomes an
            empty one. Or a mapping from name to a number, or to `[]` for the lists alone.
        copy: False gives a view with the same batches. Its numbers stay in Arrow's buffers, and
            its text and times become Python values only in a batch.

    Examples:
        >>> import pandas as pd
        >>> tt.from_table(pd.DataFrame({"y": [1, 0], "ids": [[5, 6], [7]], "text": ["a", None]}))
        {'y': tensor([1, 0]), 'ids': Ragged(tensor([5, 6, 7]), tensor([0, 2, 3])),
         'text': Column(['a', None])}
        >>> frame = pd.DataFrame({"age": [30, None], "rooms": [2, 5]}, dtype="Int64")
        >>> tt.from_table(frame, stack={"x": ["age", "rooms"]}, missing=-1)
        {'x': tensor([[30, 2], [-1, 5]])}
    """
    from .choosing import Options
    from .sources import source_of

    options = Options.checked(columns, stack, missing)
    source = source_of(table, options)
    return source.copy(options) if copy else view_of(source, options)


@verb
def to_table(tree: object, /, *, schema: Any = None) -> Any:
    """A `pyarrow.Table` with a copy of each row of `tree`. It undoes `from_table`.

    Each child of `tree` is a column, and a lone array is the column `value`. Deeper nodes are
    structs, and a constant is repeated. Static fields are left out. A value that Arrow cannot hold
    exactly is an error.

    Args:
        tree: Any tree with rows.
        schema: A `pyarrow.Schema` with the same names. The columns get its order and its types,
            whatever values this tree has. Floats may round, and nothing else may change.

    Examples:
        >>> tt.to_table({"y": torch.tensor([1, 0]), "name": ["a", "b"]}).to_pylist()
        [{'y': 1, 'name': 'a'}, {'y': 0, 'name': 'b'}]
    """
    from .writing import write_table

    return write_table(tree, schema)
