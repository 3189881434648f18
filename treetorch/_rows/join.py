"""`cat` and `stack`."""

from collections.abc import Iterable
from typing import Literal, TypeVar

from .._arguments import choice, inputs, integer
from .._arrays import kernels
from .._arrays.copying import own_entries
from .._arrays.join import join_arrays
from .._arrays.numbers import is_number_type, numbers_to_tensor
from .._arrays.pad import Fill, PadOption, fills_for, mark_padded
from .._tree.builds import flatten_many, unflatten
from .._tree.classes import ARRAY_TYPES, Array
from .._tree.column import Column, CopiedColumn
from .._tree.errors import Fault, kind_differs, verb
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Group, Structure, each_leaf
from .guesses import note_fused_lists, note_tuples_of_text, note_unstacked_lists
from .kinds import (
    ARRAY,
    COLUMN,
    Classifier,
    no_array,
    one_constant,
    view_along,
    wrong_column_length,
)

T = TypeVar("T")


@verb
def cat(
    trees: Iterable[T],
    /,
    dim: int = 0,
    *,
    pad: PadOption = None,
    scalars: Literal["stack"] | None = None,
) -> T:
    """Join the rows of trees of one structure, such as the outputs of a model for each batch.

    Arrays are concatenated, columns are chained, and constants must be equal.

    Args:
        trees: At least one tree.
        dim: The dimension that holds the rows.
        pad: A fill value or a `Pad`, or a mapping from field name or path to one. With a fill
            value, the other dimensions are padded on the right where they differ.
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
    groups, structure = flatten_many(inputs(trees), classifier.are_columns, view_along(dim))
    leaves = cat_groups(structure, groups, classifier, dim, pad, stacks_scalars=scalars is not None)
    return unflatten(structure, leaves)  # type: ignore[no-any-return]


@verb
def stack(trees: Iterable[T], /, dim: int = 0, *, pad: PadOption = None) -> T:
    """Stack the arrays of trees of one structure along a new dimension. The rest must be equal.

    This is for parameters, ensembles and time steps. Samples go to `collate`. Along dimension 0,
    the `Column`s at one place give a `Column` of them.

    Examples:
        >>> tt.stack([{"w": torch.zeros(2), "act": "relu"}] * 3)["w"].shape
        torch.Size([3, 2])
    """
    dim = integer("dim", dim)
    steps = _Steps()
    steps.gathered = Column if dim == 0 else CopiedColumn
    groups, structure = flatten_many(inputs(trees), steps.are_gathered, RESHAPE)

    def stack_leaf(values: Group, fill: Fill | None) -> object:
        if isinstance(values[0], ARRAY_TYPES):
            return join_arrays(values, dim, fill, stacks=True)
        if isinstance(values[0], Column):
            if dim != 0:
                raise Fault("per-row values have one dimension", "stack them along dim=0.")
            _check_columns(values, steps)
            return mark_padded(Column(own_entries(Column(x)) for x in values), values[0], fill)
        steps.refuse(values[0])
        return one_constant(
            values, "To gather what varies, wrap it in tt.Column or use tt.collate."
        )

    is_simple = dim == 0 and pad is None
    attempt = kernels.join(groups, stacks=True) if is_simple else kernels.declined(groups)
    leaves = kernels.finish(structure, attempt, stack_leaf, groups, fills_for(pad, structure))
    _require_array(leaves, (*ARRAY_TYPES, Column))
    if steps.has_lists and attempt[1] and dim == 0:
        note_unstacked_lists(structure, groups)
    return unflatten(structure, leaves)  # type: ignore[no-any-return]


class _Steps(Classifier):
    gathered: type
    has_lists = False

    def are_gathered(self, group: Group) -> bool:
        if type(group[0]) is list:
            self.has_lists = True
        return isinstance(group[0], self.gathered)


def cat_groups(
    structure: Structure,
    groups: list[Group],
    classifier: Classifier,
    dim: int,
    pad: PadOption,
    *,
    stacks_scalars: bool = False,
) -> list[object]:
    """Join what the inputs have at each leaf."""
    is_simple = dim == 0 and pad is None
    attempt = kernels.join(groups, False) if is_simple else kernels.declined(groups)
    leaves = attempt[0]
    if attempt[1] or not groups:
        leaves = _cat_the_rest(structure, groups, attempt, classifier, dim, pad, stacks_scalars)
    if classifier.longest_list:
        note_fused_lists(structure, groups, leaves, dim, classifier.longest_list)
    return leaves


def _cat_the_rest(
    structure: Structure,
    groups: list[Group],
    attempt: kernels.Attempt,
    classifier: Classifier,
    dim: int,
    pad: PadOption,
    stacks_scalars: bool,
) -> list[object]:
    def cat_leaf(values: Group, fill: Fill | None) -> object:
        first = values[0]
        kind = classifier.kind_of(first)
        if kind == COLUMN:
            return mark_padded(_chain(values, classifier), first, fill)
        if kind == ARRAY and first.ndim:
            return join_arrays(values, dim, fill, stacks=False)
        if stacks_scalars and (kind == ARRAY or is_number_type(type(first))):
            return _stack_scalars(values)
        hint = 'Pass scalars="stack" to cat to get one entry an input.'
        if kind == ARRAY:
            raise Fault("a 0-d array", f"it has no rows to join. {hint}")
        is_number = is_number_type(type(first))
        return one_constant(values, hint if is_number else "Put per-row values in a list.")

    leaves = kernels.finish(structure, attempt, cat_leaf, groups, fills_for(pad, structure))
    _require_array(leaves, ARRAY_TYPES)
    arrays = [g for g in groups if isinstance(g[0], ARRAY_TYPES) and g[0].ndim]
    if arrays and len(groups) > (rows := arrays[0][0].shape[dim]):
        note_tuples_of_text(structure, leaves, rows)
    if any(isinstance(leaf, list) for leaf in leaves):
        each_leaf(structure, lambda values: _check_lengths(values, arrays, dim, classifier), groups)
    return leaves


def _require_array(leaves: list[object], classes: tuple[type, ...]) -> None:
    for leaf in leaves:
        if isinstance(leaf, classes):
            return
    raise no_array()


def _check_columns(values: Group, classifier: Classifier) -> None:
    for position, value in enumerate(values):
        if not classifier.may_be_column(value):
            raise kind_differs(position, value, values[0])


def _chain(values: Group, classifier: Classifier) -> list[object]:
    _check_columns(values, classifier)
    chained: list[object] = []
    for value in values:
        chained += value
    own_entries(chained)
    return Column(chained) if any(isinstance(value, Column) for value in values) else chained


def _check_lengths(values: Group, arrays: list[Group], dim: int, classifier: Classifier) -> None:
    # all_gather cannot tell an empty list from a column, so a list that is empty in all may stay.
    if not (arrays and classifier.kind_of(values[0]) == COLUMN and any(values)):
        return
    for position, column in enumerate(values):
        if not any(group[position].shape[dim] == len(column) for group in arrays):
            rows = arrays[0][position].shape[dim]
            raise wrong_column_length(len(column), rows, f" in input {position}")


def _stack_scalars(values: Group) -> Array:
    if isinstance(values[0], ARRAY_TYPES):
        return join_arrays(values, 0, None, stacks=True)
    for position, value in enumerate(values):
        if not is_number_type(type(value)):
            raise kind_differs(position, value, values[0])
    return numbers_to_tensor(values)
