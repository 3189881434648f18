"""Classes that come with their own pair of functions, and classes that need one."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ..errors import Fault, brief
from ..metadata import Metadata
from .base import Children, Flat, HoldsArrays, Node, Purpose, cannot_rebuild

FlattenFunction = Callable[[Any], object]
UnflattenFunction = Callable[[Any, Any], object]


class CustomNode(Node[object, None]):
    """Wraps `flatten(obj)` and `unflatten(metadata, children)` as optree and JAX spell them."""

    def __init__(
        self, cls: type, flatten: FlattenFunction, unflatten: UnflattenFunction, *, mutable: bool
    ) -> None:
        super().__init__(cls, mutable=mutable)
        self.take_apart = flatten
        self.put_together = unflatten
        self.is_mapping = issubclass(cls, Mapping)

    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[None]:
        parts = self.take_apart(obj)
        # A tensor in place of the children would be taken apart into its rows.
        if not (isinstance(parts, tuple) and len(parts) in (2, 3)) or hasattr(parts[0], "shape"):
            raise self._bad_result(f"it returned {brief(parts)}")
        children = self._listed("children", parts[0])
        static = {"metadata": parts[1]}
        if len(parts) == 2 or parts[2] is None:
            return children, Metadata(static=static)
        entries = self._listed("path entries", parts[2])
        if len(entries) != len(children):
            raise self._bad_result(f"{len(entries)} path entries for {len(children)} children")
        if not self.is_mapping and all(isinstance(entry, str) for entry in entries):
            return children, Metadata(attrs=entries, static=static)
        return children, Metadata(keys=entries, static=static)

    def _listed(self, name: str, given: Any) -> tuple[Any, ...]:
        if not (hasattr(given, "__iter__") or hasattr(given, "__getitem__")):
            raise self._bad_result(f"its {name} are {brief(given)}, which cannot be iterated")
        return tuple(given)

    def _bad_result(self, what: str) -> Fault:
        return Fault(
            f"bad flatten function for {self.cls.__name__}",
            f"{what}. Return (children, metadata) or (children, metadata, path_entries), "
            "with the children in a tuple.",
        )

    def unflatten(self, metadata: Metadata[None], children: Children) -> object:
        return self.put_together(metadata.static["metadata"], tuple(children))


class RefusedNode(Node[object, None]):
    """A collection that would lose state if it were rebuilt, so it is an error to meet one."""

    def __init__(self, cls: type, reason: str) -> None:
        super().__init__(cls, mutable=False)
        self.reason = reason

    def flatten(self, obj: object, purpose: Purpose, holds_arrays: HoldsArrays) -> NoReturn:
        raise cannot_rebuild(self.cls, self.reason)

    def unflatten(self, metadata: Metadata[None], children: Children) -> NoReturn:
        raise cannot_rebuild(self.cls, self.reason)
