"""`cat` and `stack`."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, TypeVar

import numpy as np

from .._arguments import choice, inputs, integer
from .._arrays import kernels
from .._arrays.join import join_arrays
from .._arrays.numbers import is_number_type, numbers_to_tensor
from .._arrays.segments import share_offsets, with_offsets
from .._padding.masks import mask_of, wants_masks, with_masks
from .._padding.option import PadOption
from .._padding.spec import Padding, paddings_for
from .._tree.builds import flatten_many, unflatten
from .._tree.classes import ARRAY_TYPES, NumPyArray
from .._tree.column import Column, CopiedColumn
from .._tree.errors import BadArgument, Fault, brief, kind_differs, verb
from .._tree.names import by_name, is_among, listed_names
from .._tree.nodes.base import RESHAPE, ROWS
from .._tree.structure import Group, IsLeaf, Structure, each_leaf
from .._tree.value_checks import TracedPlace, traced_places
from .gaps import column_maker
from .guesses import refuse_fused_lists, refuse_row_long_constants, refuse_unstacked_lists
from .kinds import WITH_ROWS, Classifier, count_of, leaf_of, require_rows, wrong_column_length
from .leaf import one_constant
from .ragged import Ragged, is_dense, ragged_of
from .selection import rows_at

T = TypeVar("T")


@verb
def cat(
    trees: Iterable[T],
    /,
    dim: int = 0,
    *,
    pad: PadOption = None,
    ragged: Iterable[Hashable] | None = None,
    scalars: Literal["stack"] | None = None,
) -> T:
    """Join the rows of trees of one structure, such as the outputs of a model for each batch.

    Arrays and `Ragged`s are concatenated, columns are chained, and constants must be equal. A
    `Column` in one input and an array in another give a `Column`.

    Args:
        trees: At least one tree.
        dim: The dimension that holds the rows. With 1, each row of a `Ragged` is followed by that
            row of the next input, which may also be a dense array.
        pad: A fill value or a `Pad`, or a mapping from field name or path to one. With a fill
            value, the other dimensions are padded on the right where they differ. A `Ragged`
            becomes a dense tensor under a `Pad` or a fill that names it.
        ragged: The names or paths of lists that have one entry a row, and of arrays whose rows
            may differ in shape. Each gives a `Column`.
        scalars: With `"stack"`, each 0-d array and number becomes a vector, one entry an input.

    Examples:
        >>> outputs = [{"y": torch.ones(2), "loss": 0.5}, {"y": torch.zeros(1), "loss": 1.5}]
        >>> tt.cat(outputs, scalars="stack")
        {'y': tensor([1., 1., 0.]), 'loss': tensor([0.5000, 1.5000], dtype=torch.float64)}
    """
    dim = integer("dim", dim)
    if scalars is not None:
        choice("scalars", scalars, (None, "stack"))
    classifier = Classifier()
    if ragged is None:
        groups, structure = flatten_many(
            inputs(trees), classifier.are_columns, RESHAPE if dim else ROWS
        )
    else:
        groups, structure = with_named_columns(inputs(trees), classifier.are_columns, ragged, dim)
    return cat_groups(structure, groups, classifier, dim, pad, stacks_scalars=scalars is not None)  # type: ignore[no-any-return]


@verb
def stack(trees: Iterable[T], /, dim: int = 0, *, pad: PadOption = None) -> T:
    """Stack the arrays of trees of one structure along a new dimension. The rest must be equal.

    This is for parameters, ensembles and time steps. Samples go to `collate`. Along dimension 0,
    the `Column`s or `Ragged`s at one place give a `Column` of them.

    Examples:
        >>> tt.stack([{"w": torch.zeros(2), "act": "relu"}] * 3)["w"].shape
        torch.Size([3, 2])
    """
    stacker = Stacker(integer("dim", dim))
    groups, structure = stacker.flatten(inputs(trees))
    paddings = None if pad is None else paddings_for(pad, structure)
    leaves = stacker.stack(structure, groups, paddings)
    return _built(structure, groups, leaves, paddings, stacker.dim, _sizes_of_inputs)  # type: ignore[no-any-return]


def cat_groups(
    structure: Structure,
    groups: list[Group],
    classifier: Classifier,
    dim: int,
    pad: PadOption,
    *,
    stacks_scalars: bool = False,
) -> Any:
    """The tree that joins what the inputs have at each leaf."""

    def cat_leaf(values: Group, padding: Padding | None, place: TracedPlace) -> object:
        classes = set(map(type, values))
        if dim == 0 and len(classes) > 1 and Column in classes and any(map(_has_rows, values)):
            as_column = column_maker([x for x in values if isinstance(x, list)])
            values[:] = [as_column(x) if _has_rows(x) else x for x in values]
        if dim != 0 and len(classes) > 1 and Ragged in classes:
            values = [_as_ragged(x) if is_dense(x) and x.ndim > 1 else x for x in values]
        first = values[0]
        if (isinstance(first, ARRAY_TYPES) and not first.ndim) or is_number_type(type(first)):
            return _cat_scalars(values, stacks_scalars, place)
        return classifier.first_of(values, dim).join(values, padding, place)

    is_simple, paddings = dim == 0 and pad is None, None
    leaves, declined = kernels.join(groups, False) if is_simple else kernels.declined(groups)
    if declined or not groups:
        adopt_kinds(groups, () if dim else declined)
        paddings, places = paddings_for(pad, structure), traced_places("cat", structure)
        kernels.finish(structure, (leaves, declined), cat_leaf, groups, paddings, places)
        share_offsets(leaves, () if dim else declined)
        require_rows(leaves)
    if classifier.longest_list:
        refuse_fused_lists(structure, groups, leaves, dim, classifier.longest_list)
    if declined and not all(isinstance(group[0], ARRAY_TYPES) for group in groups):
        _check_beside_arrays(structure, groups, dim)
    return _built(structure, groups, leaves, paddings, dim, _sizes_of_rows)


def _built(
    structure: Structure,
    groups: list[Group],
    leaves: Group,
    paddings: list[Padding | None] | None,
    dim: int,
    sizes_in: Callable[[Group, int], NumPyArray],
) -> Any:
    """The result of a join, with the masks that the paddings ask for."""
    if paddings is None or not wants_masks(paddings):
        return unflatten(structure, leaves)
    if dim != 0:
        raise BadArgument(ValueError, "Pad(mask=...) needs the rows in dimension 0. Leave dim=0.")

    def mask(values: Group, joined: Any, padding: Padding | None) -> object:
        if padding is None or padding.mask is None or not (is_dense(joined) and joined.ndim > 1):
            return None
        return mask_of(joined, padding, lambda axis: sizes_in(values, axis))

    masks = each_leaf(structure, mask, groups, leaves, paddings)
    return with_masks(structure, leaves, paddings, masks)


def _sizes_of_rows(values: Group, axis: int) -> NumPyArray:
    leaves = [leaf for leaf in map(leaf_of, values) if leaf.count()]
    sizes = [leaf.sizes(axis, rows_at(range(leaf.count()))) for leaf in leaves]
    return np.concatenate([np.empty(0, np.int64), *sizes])


def _sizes_of_inputs(arrays: Group, axis: int) -> NumPyArray:
    return np.array([x.shape[axis] if x.ndim > axis else 0 for x in arrays])


def _as_ragged(array: Any) -> Ragged[Any]:
    rows, length, *shape = array.shape
    offsets = np.arange(rows + 1, dtype=np.int64) * length
    return ragged_of(with_offsets(array.reshape(rows * length, *shape), offsets))


def _cat_scalars(values: Group, stacks: bool, place: TracedPlace) -> object:
    first, hint = values[0], 'Pass scalars="stack" to cat to get one entry an input.'
    if isinstance(first, ARRAY_TYPES):
        if not stacks:
            raise Fault("a 0-d array", f"it has no rows to join. {hint}")
        return join_arrays(values, 0, stacks=True, place=place)
    if not stacks:
        return one_constant(values, hint)
    for position, value in enumerate(values):
        if not is_number_type(type(value)):
            raise kind_differs(position, value, first)
    return numbers_to_tensor(values)


def adopt_kinds(groups: list[Group], places: Iterable[int]) -> None:
    """An input without rows has no say in the kind of a leaf, so it gets one like the others'."""
    mixed = [groups[place] for place in places if len(set(map(type, groups[place]))) > 1]
    inputs = zip(*groups, strict=True) if mixed else ()
    is_blank = [not any(map(count_of, values)) for values in inputs]
    for group in mixed if any(is_blank) else ():
        model = next((value for value in group if count_of(value)), None)
        for position, value in enumerate(group if model is not None else ()):
            if is_blank[position] and count_of(value) == 0 and type(value) is not type(model):
                group[position] = leaf_of(model).take(rows_at(range(0)))


def _check_beside_arrays(structure: Structure, groups: list[Group], dim: int) -> None:
    """A column must be as long as the rows of its input, and a constant must not look like one."""
    firsts = [group[0] for group in groups]
    arrays = [group for group in groups if _has_rows(group[0])]
    counted = arrays or [g for g in groups if isinstance(g[0], list) and any(g)][:1]
    if counted:
        counts = (count_of(value, dim) or 0 for value in counted[0])
        rows = next((count for count in counts if count), 0)
        refuse_row_long_constants(structure, firsts, rows, counts)

    def check_lengths(values: Group) -> None:
        # all_gather cannot tell an empty list from a column, so one that is empty in all may stay.
        is_column = isinstance(values[0], list) and any(values)
        for position, column in enumerate(values if is_column else ()):
            length = leaf_of(column, dim).count()
            if not any((count_of(group[position], dim) or 0) == length for group in counted):
                rows = count_of(counted[0][position], dim) or 0
                raise wrong_column_length(length, rows, f" in input {position}")

    each_leaf(structure, check_lengths, groups if counted else ())


def _has_rows(value: object) -> bool:
    """Whether it is an array with a dimension, or a `Ragged`."""
    return type(value) is Ragged or (isinstance(value, ARRAY_TYPES) and value.ndim > 0)


def with_named_columns(
    trees: Group, is_leaf: IsLeaf, ragged: object, dim: int = 0
) -> tuple[list[Group], Structure]:
    """`flatten_many`, with a `Column` for what each tree has at a field that `ragged` names."""
    names = listed_names("ragged", () if ragged is None else ragged)
    if dim != 0:
        raise BadArgument(ValueError, "a column has one dimension, so ragged needs dim=0.")
    groups, structure = flatten_many(trees, is_leaf, ROWS, is_among(names))

    def declare(values: Group, is_named: bool | None) -> Group:
        return list(map(_as_column, values)) if is_named else values

    return each_leaf(structure, declare, groups, by_name("ragged", names, structure)), structure


def _as_column(rows: Any) -> Column[object]:
    if not (isinstance(rows, (list, tuple)) or _has_rows(rows)):
        raise Fault(
            "ragged names a field without rows",
            f"{brief(rows)}. Name a list with one entry a row, or an array.",
        )
    return Column(leaf_of(rows).each_row(0) if _has_rows(rows) else rows)


class Stacker(Classifier):
    """Stacks the leaves of some trees, for one call of `stack` or `scan`."""

    verb = "stack"
    advice_on_shapes = "Pass pad=... to pad them."
    advice_on_constants = "To gather what varies, wrap it in tt.Column or use tt.collate."
    needs_rows = True
    _has_lists = False

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self._gathered = (CopiedColumn if dim else Column, Ragged)

    def flatten(self, trees: Group) -> tuple[list[Group], Structure]:
        return flatten_many(trees, self._are_gathered, RESHAPE)

    def stack(
        self, structure: Structure, groups: list[Group], paddings: list[Padding | None] | None
    ) -> list[object]:
        is_simple = self.dim == 0 and paddings is None
        attempt = kernels.join(groups, stacks=True) if is_simple else kernels.declined(groups)
        paddings, places = paddings or [None] * len(groups), traced_places(self.verb, structure)
        leaves = kernels.finish(structure, attempt, self._stack_leaf, groups, paddings, places)
        if self.needs_rows:
            require_rows(leaves)
        if self._has_lists and attempt[1] and self.dim == 0:
            refuse_unstacked_lists(structure, groups)
        return leaves

    def _are_gathered(self, group: Group) -> bool:
        if type(group[0]) is list:
            self._has_lists = True
        return isinstance(group[0], self._gathered)

    def _stack_leaf(self, values: Group, padding: Padding | None, place: TracedPlace) -> object:
        has_rows = isinstance(values[0], WITH_ROWS)
        hint = self.advice_on_shapes if has_rows else self.advice_on_constants
        return self.first_of(values, self.dim).stack(values, padding, place, hint)
