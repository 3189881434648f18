"""Facts about a class that need no registry."""

import enum
import numbers
import sys
import types
from collections import UserString
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import torch

NumPyArray = np.ndarray[Any, Any]
Array = torch.Tensor | NumPyArray

ARRAY_TYPES = (torch.Tensor, np.ndarray)
TORCH_STATE_TYPES = (torch.nn.Module, torch.optim.Optimizer)
SCALAR_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes})

# Values with nothing inside to operate on.
ATOM_TYPES = (
    *(numbers.Number, np.generic, np.dtype, str, bytes, bytearray, UserString, range, enum.Enum),
    *(torch.Size, torch.dtype, torch.device),
    *(type, types.FunctionType, types.MethodType, types.ModuleType),
)

_TABLE_LIBRARIES = ("pandas", "polars", "pyarrow")
TABLE_ADVICE = "Convert a table with tt.from_table, or a lone column with np.asarray."
LAZY_ADVICE = (
    "Give it to a loader, and convert its batches with transform= and device=. Shards and Subset "
    "of tt.data join and cut it, and tt.index(tree, slice(None)) reads all of it."
)


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _NamedTuple(Protocol):
    def _asdict(self) -> dict[str, Any]: ...


class _Attrs(Protocol):
    __attrs_attrs__: ClassVar[Any]


class _Pydantic(Protocol):
    @property
    def model_fields_set(self) -> set[str]: ...


# For type checkers: a class that is sure to be a node, and so to come back as itself.
Fields = TypeVar("Fields", bound=_Dataclass | _NamedTuple | _Attrs | _Pydantic)


def package_of(definition: object) -> str:
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def is_standard(cls: type) -> bool:
    """Whether the standard library defines `cls`."""
    # Classes made at run time claim the module that made them, such as `abc` or `types`.
    return (
        package_of(cls) in sys.stdlib_module_names
        and getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    )


def is_foreign_array(cls: type) -> bool:
    """A data frame, or an array of another library. Its buffers need not be attributes."""
    return hasattr(cls, "__array__") and not issubclass(cls, (*ARRAY_TYPES, *ATOM_TYPES))


def is_table_part(cls: type) -> bool:
    """A table that `from_table` takes, or one of its columns."""
    is_array = is_foreign_array(cls) and any(package_of(b) in _TABLE_LIBRARIES for b in cls.__mro__)
    return is_array or derives_from(cls, "datasets", "Dataset")


def derives_from(cls: type, package: str, name: str) -> bool:
    """`issubclass`, for a class of a package that must not be imported."""
    return any(base.__name__ == name and package_of(base) == package for base in cls.__mro__)


def native_base(cls: type) -> type:
    """The class written in C that allocates instances of `cls`."""
    return next(
        base
        for base in cls.__mro__
        if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
    )


def slot_owners(cls: type) -> dict[str, type]:
    """The class that declares each slot, by mangled name, base classes first."""
    return {
        name: base
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }
