"""`Shards`."""

from collections.abc import Iterable
from typing import Generic, NoReturn, TypeVar, final

from .._arguments import inputs
from .._tree import registry
from .._tree.errors import BadArgument, Fault, verb
from .._tree.nodes.base import HoldsArrays, Node, Purpose
from .pickling import HoldsRows
from .pooling import pooled_rows
from .rows import Rows, as_rows

T = TypeVar("T")


@final
class Shards(HoldsRows, Generic[T]):
    """The rows of several trees of one structure, as if `cat` had joined them, but not copied.

    It serves `BatchLoader`, `iter_batches`, `TreeDataset`, `index` and `num_rows`. The rows that
    they take from it are always copies.

    Examples:
        >>> shards = tt.data.Shards([{"x": torch.arange(3)}, {"x": torch.arange(3, 5)}])
        >>> list(tt.iter_batches(shards, 4))
        [{'x': tensor([0, 1, 2, 3])}, {'x': tensor([4])}]
    """

    @verb
    def __init__(self, trees: Iterable[T]) -> None:
        self._rows = pooled_rows(inputs(trees), as_one=True)

    def __len__(self) -> int:
        return self._rows.count


def rows_of_data(data: object, dim: int = 0) -> Rows:
    """Of a tree or of `Shards`."""
    if not isinstance(data, Shards):
        return as_rows(data, dim)
    if dim != 0:
        raise BadArgument(ValueError, "the rows of Shards are in dimension 0. Leave dim=0.")
    return data._rows


class _ShardsNode(Node[object, None]):
    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> NoReturn:
        raise Fault(
            "Shards are no tree",
            "give them, by themselves, to BatchLoader, iter_batches, TreeDataset, index or "
            "num_rows. Apply anything else to each tree first, or to the batches.",
        )

    unflatten = flatten  # type: ignore[assignment]


registry.set_node(_ShardsNode(Shards, mutable=False))
