"""The samples of one batch, gathered together and split only if someone looks at them."""

import functools
from collections import UserList
from collections.abc import Callable
from typing import Any

from .._rows.rows import Rows
from .._rows.selection import rows_at
from .._tree.paths import Path
from .._tree.registration import register
from .._tree.structure import leaf_paths


class LazySamples(UserList[Any]):
    """A list of samples to any `collate_fn`, while `collate` takes the gathered `values` whole.

    A real list cannot be lazy: C code would read it as empty.
    """

    def __init__(self, source: Rows, values: list[Any], size: int) -> None:
        self.source, self.values, self.size = source, values, size

    @functools.cached_property
    def rows(self) -> Rows:
        return self.source.like(self.values, self.size)

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return self.rows.unbind()

    @property
    def is_untouched(self) -> bool:
        return "data" not in vars(self)

    def first_of_the_source(self) -> "LazySamples":
        return LazySamples(self.source, self.source.take(rows_at(range(1))), 1)

    def rejoins(self) -> dict[Path, Callable[[list[Any]], object]]:
        """How to join again the fields that were ragged, so that a look at them changes nothing."""
        fields = zip(leaf_paths(self.rows.structure), self.rows.leaves, strict=True)
        return {path: leaf.rejoin for path, leaf in fields if leaf.rejoin is not None}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list  # for `isinstance`, and for the lists that slicing and `+` return

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return list, (self.data,)


register(LazySamples, lambda samples: (samples.data, None), lambda _, children: list(children))
