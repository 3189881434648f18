"""The samples of one batch, gathered together and split only if someone looks at them."""

import functools
from collections import UserList
from typing import Any

from torch import Tensor

from .._rows.rows import Rows
from .._tree.registration import register


def unbind_rows(rows: Rows) -> list[Any]:
    """One tree for each row."""
    pieces = rows.map(lambda x: x.unbind() if isinstance(x, Tensor) else list(x), list)
    return rows.build_many(pieces, rows.count)


class LazySamples(UserList[Any]):
    """A list of samples to any `collate_fn`, while `collate` takes the gathered leaves whole.

    A real list cannot be lazy: C code would read it as empty.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return unbind_rows(self.rows)

    @property
    def is_untouched(self) -> bool:
        return "data" not in vars(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list  # for `isinstance`, and for the lists that slicing and `+` return

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return list, (self.data,)


register(LazySamples, lambda samples: (samples.data, None), lambda _, children: list(children))
