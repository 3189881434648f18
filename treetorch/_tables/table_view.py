"""`TableView`: what `from_table` gives with `copy=False`."""

from typing import Any, final

from .._rows.rows import Rows
from .._views.view import ViewOfRows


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
