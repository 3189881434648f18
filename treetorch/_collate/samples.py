"""The samples of one batch, gathered together and split only if someone looks at them."""

import functools
from collections import UserList
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._arrays.basics import as_tensor
from .._arrays.memory import check_pieces
from .._arrays.segments import Segments, segments_of_rows
from .._rows.kinds import RAGGED
from .._rows.ragged import ragged_like
from .._rows.rows import Rows
from .._tree.paths import Path
from .._tree.registration import register
from .._tree.structure import leaf_paths


def unbind_rows(rows: Rows) -> list[Any]:
    """One tree for each row."""
    check_pieces(rows.count)
    pieces = rows.map(lambda x: x.unbind() if isinstance(x, Tensor) else list(x), list)
    return rows.build_many(pieces, rows.count)


def of_tensors(model: object, segments: Segments) -> object:
    return ragged_like(model, Segments(*map(as_tensor, segments)))


def _rejoin(model: object, rows: list[Any]) -> object:
    return of_tensors(model, segments_of_rows(rows))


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

    def ragged_fields(self) -> dict[Path, Callable[[list[Any]], object]]:
        """How to join again the fields that were ragged, so that a look at them changes nothing."""
        rows = self.rows
        fields = zip(leaf_paths(rows.structure), rows.leaves, rows.kinds, strict=True)
        return {path: functools.partial(_rejoin, x) for path, x, kind in fields if kind == RAGGED}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list  # for `isinstance`, and for the lists that slicing and `+` return

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return list, (self.data,)


register(LazySamples, lambda samples: (samples.data, None), lambda _, children: list(children))
