"""The entries of a `Column` for which Python has no class of its own."""

from typing import Any, NamedTuple, final

from .._tree.errors import unnamed
from .._tree.registration import register_leaf


class KeyValue(NamedTuple):
    """An item of an Arrow map. By this class, `to_table` tells a map from a list of pairs."""

    key: Any
    value: Any


@final
class ArrowValue:
    """A value that Python cannot hold exactly, such as a date after 9999, or one of a union.

    `to_table` writes it back as it was. Unlike a scalar of pyarrow, it survives a pickle.

    Args:
        array: An Arrow array with that one value.

    Examples:
        >>> import pyarrow as pa
        >>> [entry] = tt.from_table(pa.table({"t": pa.array([1], pa.time64("ns"))}))["t"]
        >>> entry, entry.scalar.value
        (ArrowValue(time64[ns] 00:00:00.000000001), 1)
    """

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def scalar(self) -> Any:
        """The `pyarrow.Scalar`."""
        return self._array[0]

    def __eq__(self, other: object) -> bool:
        return type(other) is ArrowValue and bool(self._array.equals(other._array))

    def __hash__(self) -> int:
        return hash(self.scalar)

    def __repr__(self) -> str:
        is_union = hasattr(self.scalar, "type_code")
        shown = self.scalar.value if is_union else self._array.to_string(skip_new_lines=True)[1:-1]
        return f"ArrowValue({self._array.type} {shown})"

    def __getstate__(self) -> bytes:
        from .layouts import as_bytes

        return as_bytes(self._array)

    def __setstate__(self, state: bytes) -> None:
        from .layouts import of_bytes

        self._array = of_bytes(state).chunk(0)


unnamed(register_leaf)(ArrowValue)
