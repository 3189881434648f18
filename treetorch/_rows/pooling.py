"""The rows of several trees as those of one, without a copy."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from torch import Tensor

from .._arrays.basics import is_numeric
from .._arrays.dtypes import advice_on_joining, cast, check_survives, common_dtype
from .._arrays.join import check_shapes, end_to_end, with_blanks
from .._arrays.pad import Fill, fills_for
from .._arrays.pad_spec import PadOption
from .._arrays.segments import Segments, join_segments, with_offsets
from .._arrays.sharded import Sharded
from .._tree.builds import flatten_many
from .._tree.errors import Fault
from .._tree.nodes.base import ROWS
from .._tree.structure import Group, Structure, each_leaf
from .blanks import adopt_kinds
from .guesses import refuse_row_long_constants
from .kinds import (
    ARRAY,
    COLUMN,
    CONSTANT,
    RAGGED,
    Classifier,
    Kind,
    chain,
    check_kinds,
    one_constant,
    require_rows,
)
from .ragged import segments_in
from .rows import Rows
from .take import take_rows

_SHAPE_HINT = "Give them the same shape, or make it a tt.Ragged."


def pooled_rows(trees: list[Any], pad: PadOption = None, *, as_one: bool) -> Rows:
    """With `pad`, the other dimensions of arrays may differ, as in `cat`.

    `as_one` holds all the trees to the rules of `cat` at once. Without it they are the pieces of a
    stream, and only those whose rows meet in a batch get a common dtype.
    """
    classifier = Classifier()
    groups, structure = flatten_many(trees, classifier.are_columns, ROWS)
    if as_one:  # in a stream, a tree without rows stands for those that went before
        adopt_kinds(groups, classifier, range(len(groups)))
    rows, counts = pool_groups(groups, structure, classifier, pad, as_one=as_one)
    if as_one:
        refuse_row_long_constants(structure, rows.leaves, max(counts), counts)
    return rows


def pool_groups(
    groups: list[Group],
    structure: Structure,
    classifier: Classifier,
    pad: PadOption = None,
    *,
    as_one: bool,
) -> tuple[Rows, list[int]]:
    """The rows of flattened trees, and how many each tree has."""
    if not groups:
        require_rows(groups)
    kinds = each_leaf(structure, lambda group: check_kinds(group, classifier), groups)
    each = [rows_of_input(groups, n, structure, classifier) for n in range(len(groups[0]))]
    counts = [rows.count for rows in each]
    bounds = np.array(list(accumulate(counts, initial=0)), np.int64)

    def pool(values: Group, kind: Kind, fill: Fill | None) -> object:
        if kind == CONSTANT:
            return one_constant(values, "Put per-row values in a list.")
        if kind == COLUMN:
            return chain(values)
        if kind == RAGGED:
            given = list(map(segments_in, values))
            arrays = with_blanks([part.values for part in given])
            parts = [with_offsets(x, part.offsets) for x, part in zip(arrays, given, strict=True)]
            blank = Segments(_model_of(arrays, None, as_one), parts[0].offsets[:1])
            is_jagged = isinstance(values[0], Tensor)
            return Sharded(join_segments([blank]), parts, bounds, None, is_jagged, as_one)
        arrays = with_blanks(values) if as_one else values
        fill = fill if len({array.shape[1:] for array in arrays}) > 1 else None
        return Sharded(_model_of(arrays, fill, as_one), list(arrays), bounds, fill, False, as_one)

    leaves = each_leaf(structure, pool, groups, kinds, fills_for(pad, structure))
    require_rows(leaves)
    return each[0].with_leaves(leaves, int(bounds[-1])), counts


def rows_of_input(
    groups: list[Group], number: int, structure: Structure, classifier: Classifier
) -> Rows:
    try:
        return Rows([group[number] for group in groups], structure, classifier, any_column=True)
    except Fault as fault:
        fault.problem += f" in input {number}"
        raise


def _model_of(arrays: Sequence[Any], fill: Fill | None, checks_values: bool) -> Any:
    """An array without rows that is otherwise like their join."""
    heads: Any = [take_rows(x, ARRAY, range(0), copy=False) for x in arrays]
    is_one_library = len({isinstance(array, Tensor) for array in arrays}) == 1
    if (
        len({array.dtype for array in arrays}) > 1
        and is_one_library
        and all(map(is_numeric, arrays))
    ):
        dtype = common_dtype(arrays)
        for position, array in enumerate(arrays if checks_values else ()):
            check_survives(array, dtype, advice_on_joining(position))
        heads = [cast(head, dtype, "") for head in heads]
    if fill is None:
        check_shapes(arrays, 0, _SHAPE_HINT)
    joined = end_to_end(heads, _SHAPE_HINT, fill)
    return joined.detach() if isinstance(joined, Tensor) else joined
