"""What a type checker can know of a caller's classes."""

from typing import Any, ClassVar, Protocol, TypeVar


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _NamedTuple(Protocol):
    def _asdict(self) -> dict[str, Any]: ...


class _Attrs(Protocol):
    __attrs_attrs__: ClassVar[Any]


class _Pydantic(Protocol):
    @property
    def model_fields_set(self) -> set[str]: ...


# A class that is sure to be a node, and so to come back as itself. Another may be a leaf.
Fields = TypeVar("Fields", bound=_Dataclass | _NamedTuple | _Attrs | _Pydantic)
