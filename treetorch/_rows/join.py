"""`cat` and `stack`."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal, TypeVar

from .._arguments import choice, inputs, integer
from .._arrays import kernels
from .._arrays.copying import own_entries
from .._arrays.join import join_arrays
from .._arrays.numbers import is_number_type, numbers_to_tensor
from .._arrays.pad import Fill, fills_for, mark_padded
from .._arrays.pad_segments import SegmentPadder
from .._arrays.pad_spec import PadOption
from .._arrays.segments import join_segments
from .._tree.builds import flatten_many, unflatten
from .._tree.classes import ARRAY_TYPES, Array
from .._tree.column import Column
from .._tree.errors import Fault, kind_differs, verb
from .._tree.structure import Group, Structure, each_leaf
from .._tree.value_checks import TracedPlace, traced_places
from .blanks import adopt_kinds
from .guesses import refuse_fused_lists, refuse_row_long_constants
from .kinds import (
    ARRAY,
    COLUMN,
    CONSTANT,
    RAGGED,
    Classifier,
    chain,
    check_kinds,
    check_ragged_dim,
    one_constant,
    purpose_along,
    require_rows,
    wrong_column_length,
)
from .named_columns import as_column, with_named_columns
from .ragged import Ragged, ragged_like, segments_in
from .stacking import Stacker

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
        dim: The dimension that holds the rows.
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
        groups, structure = flatten_many(inputs(trees), classifier.are_columns, purpose_along(dim))
    else:
        groups, structure = with_named_columns(inputs(trees), classifier.are_columns, ragged, dim)
    leaves = cat_groups(structure, groups, classifier, dim, pad, stacks_scalars=scalars is not None)
    return unflatten(structure, leaves)  # type: ignore[no-any-return]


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
    return unflatten(structure, stacker.stack(structure, groups, pad))  # type: ignore[no-any-return]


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
    is_done = groups and not attempt[1]
    if not is_done:
        leaves = _cat_the_rest(structure, groups, attempt, classifier, dim, pad, stacks_scalars)
    if classifier.longest_list:
        refuse_fused_lists(structure, groups, leaves, dim, classifier.longest_list)
    if not (is_done or all(isinstance(group[0], ARRAY_TYPES) for group in groups)):
        _check_beside_arrays(structure, groups, dim)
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
    def cat_leaf(values: Group, fill: Fill | None, place: TracedPlace) -> object:
        if dim == 0 and _has_column_and_array(values):
            values[:] = [as_column(x) if _has_rows(x) else x for x in values]
        first = values[0]
        kind = classifier.kind_of(first)
        if kind == COLUMN:
            check_kinds(values, classifier)
            return mark_padded(own_entries(chain(values)), first, fill)
        if kind == RAGGED and (dim == 0 or type(first) is Ragged):
            check_kinds(values, classifier)
            return _cat_ragged(values, dim, fill)
        if kind != CONSTANT and first.ndim:
            return join_arrays(values, dim, fill, stacks=False, place=place)
        if stacks_scalars and (kind == ARRAY or is_number_type(type(first))):
            return _stack_scalars(values, place)
        hint = 'Pass scalars="stack" to cat to get one entry an input.'
        if kind == ARRAY:
            raise Fault("a 0-d array", f"it has no rows to join. {hint}")
        is_number = is_number_type(type(first))
        return one_constant(values, hint if is_number else "Put per-row values in a list.")

    if dim == 0:
        adopt_kinds(groups, classifier, attempt[1])
    fills, places = fills_for(pad, structure), traced_places("cat", structure)
    leaves = kernels.finish(structure, attempt, cat_leaf, groups, fills, places)
    require_rows(leaves)
    return leaves


def _check_beside_arrays(structure: Structure, groups: list[Group], dim: int) -> None:
    """A column must be as long as the rows of its input, and a constant must not look like one."""
    firsts = [group[0] for group in groups]
    arrays = [group for group in groups if _has_rows(group[0])]
    counted = arrays or [g for g in groups if isinstance(g[0], list) and any(g)][:1]
    if counted:
        counts = (_count(value, dim) for value in counted[0])
        rows = next((count for count in counts if count), 0)
        refuse_row_long_constants(structure, firsts, rows, counts)
    if any(isinstance(leaf, list) for leaf in firsts):
        each_leaf(structure, lambda values: _check_lengths(values, counted, dim), groups)


def _has_rows(value: object) -> bool:
    return type(value) is Ragged or (isinstance(value, ARRAY_TYPES) and value.ndim > 0)


def _count(value: Any, dim: int) -> int:
    # An empty vector joins arrays of any dimensions.
    is_array = isinstance(value, ARRAY_TYPES) and value.ndim > 1
    return value.shape[dim] if is_array else len(value)


def _has_column_and_array(values: Group) -> bool:
    classes = set(map(type, values))
    return len(classes) > 1 and Column in classes and any(map(_has_rows, values))


def _cat_ragged(values: Group, dim: int, fill: Fill | None) -> object:
    check_ragged_dim(dim)
    joined = join_segments(list(map(segments_in, values)))
    if fill is None or not fill.is_named:
        return ragged_like(values[0], joined)
    return SegmentPadder(joined, fill).take(joined, range(joined.rows))


def _check_lengths(values: Group, counted: list[Group], dim: int) -> None:
    # all_gather cannot tell an empty list from a column, so a list that is empty in all may stay.
    if not (counted and isinstance(values[0], list) and any(values)):
        return
    for position, column in enumerate(values):
        if not any(_count(group[position], dim) == len(column) for group in counted):
            rows = _count(counted[0][position], dim)
            raise wrong_column_length(len(column), rows, f" in input {position}")


def _stack_scalars(values: Group, place: TracedPlace) -> Array:
    if isinstance(values[0], ARRAY_TYPES):
        return join_arrays(values, 0, None, stacks=True, place=place)
    for position, value in enumerate(values):
        if not is_number_type(type(value)):
            raise kind_differs(position, value, values[0])
    return numbers_to_tensor(values)
