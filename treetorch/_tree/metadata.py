"""What a node keeps beside its children."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from .equality import same
from .paths import Attr

E = TypeVar("E", covariant=True)

Keys = tuple[Hashable, ...]

_NO_STATIC: dict[str, object] = {}


class Metadata(Generic[E]):
    """All of a node but its children, as the structures of optree and torch hold it.

    It can be compared, hashed and pickled. Rely on nothing else of it.
    """

    # The children are the node's items followed by its attributes. `keys` names the items, or is
    # None if they go by position, and `attrs` names the attributes. `static` holds the values that
    # must agree between trees. `order` (the keys or attributes as inserted) and `extra` serve only
    # to rebuild, and are left out of comparisons. Pickles and exported programs store all five, so
    # the layout of each node's `extra` is fixed.
    __slots__ = ("attrs", "extra", "keys", "order", "static")

    def __init__(
        self,
        keys: Keys | None = None,
        attrs: tuple[str, ...] = (),
        static: dict[str, object] = _NO_STATIC,
        order: Keys | None = None,
        extra: E = None,  # type: ignore[assignment]
    ) -> None:
        self.keys = keys
        self.attrs = attrs
        self.static = static
        self.order = order
        self.extra = extra

    def with_static(self, static: dict[str, object]) -> "Metadata[E]":
        return Metadata(self.keys, self.attrs, static, self.order, self.extra)

    def path_keys(self, arity: int) -> Sequence[Hashable]:
        items = range(arity - len(self.attrs)) if self.keys is None else self.keys
        return [*items, *map(Attr, self.attrs)]

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Metadata)
            and self.attrs == other.attrs
            and same(self.keys, other.keys)
            and same(self.static, other.static)
        )

    def __hash__(self) -> int:
        return hash((self.keys, self.attrs))

    def __repr__(self) -> str:
        return f"Metadata(keys={self.keys}, attrs={self.attrs}, static={self.static})"


POSITIONAL: Metadata[None] = Metadata()
