"""What the kernels read of a leaf that is stored in shards."""

from typing import Any

from ..._tree.classes import NumPyArray


class ShardTable:
    """Part `i` holds the rows from `bounds[i]` up to `bounds[i + 1]`.

    A part is one array, or values and offsets. `model` has no rows, and is like the parts joined.
    The kernel notes once where the parts lie, so it takes them only if they `are_private`: views
    that nobody else can reshape or point elsewhere.
    """

    __slots__ = ("arrays", "bounds", "count", "located", "model")

    def __init__(
        self,
        model: tuple[Any, ...],
        parts: list[tuple[Any, ...]],
        bounds: NumPyArray,
        are_private: bool,
    ) -> None:
        self.model, self.bounds, self.count = model, bounds, int(bounds[-1])
        self.arrays = [array for part in parts for array in part]
        self.located: object = None if are_private else False
