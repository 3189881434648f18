"""A tree as one vector, or as one dict of dotted names."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from .._arrays.copying import copy_array
from .._arrays.dtypes import cast, common_dtype
from .._rows.ragged import Ragged
from .._tree.builds import flatten, unflatten
from .._tree.classes import ARRAY_TYPES
from .._tree.errors import BadArgument, Fault, brief, verb
from .._tree.hidden import HiddenArrays
from .._tree.paths import Path
from .._tree.structure import Structure, each_leaf, leaf_paths
from .._tree.value_checks import TracedPlace, require, traced_places

T = TypeVar("T")


@verb
def ravel(tree: T) -> tuple[Tensor, Callable[[Tensor], T]]:
    """All tensors of `tree` as one vector, and the function that makes a tree of such a vector.

    The vector has their common dtype, and `unravel` restores each one's own. Other leaves are
    carried past. Gradients flow both ways.

    Examples:
        >>> vector, unravel = tt.tree.ravel({"w": torch.ones(1, 2), "b": torch.zeros(1)})
        >>> vector, unravel(vector + 1)
        (tensor([0., 1., 1.]), {'w': tensor([[2., 2.]]), 'b': tensor([1.])})
    """
    leaves, structure = flatten(tree)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    dtype = common_dtype(tensors) if tensors else torch.get_default_dtype()
    as_piece = functools.partial(_piece, dtype, HiddenArrays())
    found = each_leaf(structure, as_piece, leaves, traced_places("ravel", structure))
    pieces = [piece for piece in found if piece is not None]
    sizes = [tensor.numel() for tensor in tensors]

    def unravel(vector: Tensor) -> T:
        if vector.shape != (sum(sizes),):
            raise BadArgument(
                ValueError, f"expected shape ({sum(sizes)},), got {tuple(vector.shape)}."
            )
        split = iter(vector.split_with_sizes(sizes))
        parts = [next(split) if isinstance(leaf, Tensor) else None for leaf in leaves]
        values = each_leaf(structure, _restored, leaves, parts, traced_places("unravel", structure))
        return unflatten(structure, values)  # type: ignore[no-any-return]

    return torch.cat(pieces) if pieces else torch.empty(0), verb(unravel, "unravel")


def _piece(
    dtype: torch.dtype, hidden: HiddenArrays, leaf: object, place: TracedPlace
) -> Tensor | None:
    if not isinstance(leaf, Tensor):
        hidden.refuse(leaf)
        return None
    advice = "Leave out the integers that do not fit, with tt.tree.partition."
    piece: Tensor = cast(leaf.reshape(-1), dtype, advice, place)
    return piece


def _restored(leaf: Any, part: Tensor | None, place: TracedPlace) -> object:
    if part is None:
        return leaf
    if part.is_complex() and not leaf.is_complex():  # it shares its vector with complex leaves
        detail = f"{leaf.dtype} would drop its imaginary part. Make that leaf complex."
        require(part.imag == 0, "a value does not fit", detail, place)
        part = part.real
    return cast(part.reshape(leaf.shape), leaf.dtype, "Give that leaf a wider dtype.", place)


@verb
def to_flat_dict(tree: object) -> dict[str, Any]:
    """The leaves by dotted name, for safetensors and loggers. A name clash is an error.

    A `Ragged` gives its `values` and its `offsets`, and a `PackedSequence` all of its tensors.

    Examples:
        >>> tt.tree.to_flat_dict({"train": {"loss": 0.5}, "lr": [0.1]})
        {'lr.0': 0.1, 'train.loss': 0.5}
    """
    leaves, structure = flatten(tree)
    flat = dict(zip(_names(structure), leaves, strict=True))
    for path, holder in _holders_of_layouts(tree):
        for field in _layout_fields(holder):
            name = _name_of(path, field)
            if name in flat:
                raise Fault("a name clash", f"a leaf is {name!r} too. Rename one key.", path)
            # Several may share their offsets, and safetensors refuses shared memory.
            flat[name] = copy_array(getattr(holder, field))
    return flat


def _has_layout(value: object) -> bool:
    """Whether it keeps arrays beside its one leaf, which say how that is cut into rows."""
    return isinstance(value, (Ragged, PackedSequence)) and isinstance(_data(value), ARRAY_TYPES)


def _data(holder: Any) -> Any:
    return holder.values if isinstance(holder, Ragged) else holder.data


def _layout_fields(holder: Any) -> list[str]:
    fields = ["offsets"] if isinstance(holder, Ragged) else holder._fields[1:]
    return [field for field in fields if getattr(holder, field) is not None]


def _holders_of_layouts(tree: object) -> list[tuple[Path, Any]]:
    leaves, structure = flatten(tree, _has_layout)
    return [(p, x) for p, x in zip(leaf_paths(structure), leaves, strict=True) if _has_layout(x)]


def _name_of(path: Path, field: str) -> str:
    return Path((*path, field)).dotted()


@verb
def from_flat_dict(flat: Mapping[str, object], like: T) -> T:
    """A tree with the structure of `like`, and the leaves that `flat` has under their names.

    Every array of `like` must be in `flat`, with the same shape. Other leaves that are missing
    come from `like`. A name that `like` lacks is an error. A `Ragged` whose offsets were saved
    needs only as many rows as that of `like`.

    Examples:
        >>> tt.tree.from_flat_dict({"a.0": 5}, like={"a": [0, "kept"]})
        {'a': [5, 'kept']}
    """
    like, used = _with_saved_layouts(like, flat)
    leaves, structure = flatten(like)
    names = _names(structure)
    if unknown := flat.keys() - {*names, *used}:
        raise Fault(
            "unknown names", f"like has no leaf for {sorted(unknown, key=str)}. Remove them."
        )

    hidden = HiddenArrays()

    def pick(name: str, model: object) -> object:
        if not isinstance(model, ARRAY_TYPES):
            if name not in flat:
                hidden.refuse(model)
            return flat.get(name, model)
        if name not in flat:
            raise Fault(
                "a missing array", f"the dict has no {name!r}. Add it, or put None in like."
            )
        if getattr(flat[name], "shape", None) != model.shape:
            raise Fault("another shape", f"{brief(flat[name])} against {brief(model)} in like.")
        return flat[name]

    return unflatten(structure, each_leaf(structure, pick, names, leaves))  # type: ignore[no-any-return]


def _with_saved_layouts(like: T, flat: Mapping[str, Any]) -> tuple[T, list[str]]:
    """`like` with those of its layouts replaced that were saved, and the names that this used."""
    leaves, structure = flatten(like, _has_layout)
    used: list[str] = []

    def restore(path: Path, model: Any) -> object:
        if not _has_layout(model):
            return model
        fields = ["values", "offsets"] if isinstance(model, Ragged) else model._fields
        names = [_name_of(path, field) for field in fields]
        saved: list[Any] = [flat.get(name) for name in names]
        data, *layout = saved
        if layout[0] is None:
            return model
        used.extend(names)
        if not isinstance(data, ARRAY_TYPES):  # which is refused later, like any missing array
            return model
        restored = (
            Ragged(*saved) if isinstance(model, Ragged) else tuple.__new__(type(model), saved)
        )
        found, wanted = _outline(restored), _outline(model)
        if found != wanted:
            raise Fault("another shape", f"{found} against {wanted} in like.")
        return restored

    restored = each_leaf(structure, restore, leaf_paths(structure), leaves)
    return unflatten(structure, restored) if used else like, used


def _outline(holder: Any) -> tuple[object, ...]:
    """The shape of a leaf's holder, with None for the lengths of the rows."""
    rows = len(holder) if isinstance(holder, Ragged) else int(holder.batch_sizes[0])
    return (rows, None, *_data(holder).shape[1:])


def _names(structure: Structure) -> list[str]:
    paths: dict[str, Path] = {}
    for path in leaf_paths(structure):
        name = path.dotted()
        if name in paths:
            raise Fault("a name clash", f"{paths[name]} is {name!r} too. Rename one key.", path)
        paths[name] = path
    return list(paths)
