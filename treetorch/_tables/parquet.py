"""`Parquet`."""

import os
from collections.abc import Iterable
from typing import Any, final

from .._arguments import integer
from .._rows.rows import Rows
from .._tree.errors import verb
from .._views.view import ViewOfRows
from .verbs import Missing, Names, Stack

FileName = str | os.PathLike[str]


@final
class Parquet(ViewOfRows[dict[Any, Any]]):
    """The rows of Parquet files, as `from_table` would give them, decoded as they are needed.

    A loader takes them in a local order. The row groups are shuffled and laid end to end, each rank
    takes an equal span of them, and its rows are shuffled within a buffer. So a rank decodes its
    own share and little more, in bounded memory. Needs pyarrow.

    Args:
        files: A file or a folder, or a list of them. A folder stands for the Parquet files at any
            depth in it, in the order of their paths. Folders such as `year=2024` give a column.
        columns: As for `from_table`. The others are not read.
        stack: As for `from_table`.
        missing: As for `from_table`. Without it, integers, bools and lists that have a gap in any
            file are a `Column` in every batch.
        shuffle_buffer: About so many rows are shuffled together, and at least one row group.

    Examples:
        >>> import tempfile
        >>> import pyarrow.parquet as pq
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     pq.write_table(tt.to_table({"x": torch.arange(3)}), f"{folder}/a.parquet")
        ...     pq.write_table(tt.to_table({"x": torch.arange(3, 5)}), f"{folder}/b.parquet")
        ...     list(tt.BatchLoader(tt.data.Parquet(folder), 4))
        [{'x': tensor([0, 1, 2, 3])}, {'x': tensor([4])}]
    """

    @verb
    def __init__(
        self,
        files: FileName | Iterable[FileName],
        columns: Names = None,
        *,
        stack: Stack = None,
        missing: Missing = None,
        shuffle_buffer: int = 100_000,
    ) -> None:
        from .choosing import Options
        from .footers import listed_files

        options = Options.checked(columns, stack, missing)
        buffer = integer("shuffle_buffer", shuffle_buffer, 1)
        self._rows = self._rows_over(listed_files(files), [*options], buffer)

    @staticmethod
    def _rows_over(*arguments: Any, **options: Any) -> Rows:
        from .row_groups import rows_of_files

        return rows_of_files(*arguments, **options)
