"""Putting the outputs of a pass, from all ranks, back into the order of the data."""

import pickle
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays.indexing import as_positions
from .._distributed.all_gather import all_gather
from .._distributed.collectives import has_process_group, share_outcome
from .._move.convert import detach
from .._move.move import to_leaving_input
from .._padding.option import PadOption, for_a_second_join
from .._rows.join import cat_groups, with_named_columns
from .._rows.kinds import Classifier
from .._rows.rows import checked_rows, rows_of_input
from .._rows.selection import index_of
from .._tree.builds import flatten
from .._tree.errors import BadArgument, Fault, unnamed
from .._tree.names import listed_names
from .._tree.nodes.base import ROWS
from .shares import Share, share_of

_all_gather, _detach = unnamed(all_gather), unnamed(detach)


def collect(
    outputs: list[Any],
    last_pass: Callable[[], Share],
    is_shared: bool,
    pad: PadOption,
    ragged: Iterable[Hashable] | None,
) -> Any:
    def join_own() -> tuple[tuple[Any, Tensor, Share, Any], object]:
        share = last_pass()
        names = [] if ragged is None else list(listed_names("ragged", ragged))
        if not share.order.gives_each_row_once:
            raise BadArgument(
                ValueError,
                "weights draw some rows twice and others never, as a Mix does. Use a loader "
                "without.",
            )
        rows, sizes = _rows_and_sizes(share)
        joined = _joined(outputs, sizes, pad, names)
        # A rank that had no batch takes the structure from the others.
        has_idle_ranks = _fewest_steps(share) == 0 and is_shared and joined is not None
        blank = to_leaving_input(_taken(joined, rows[:0]), rows.device) if has_idle_ranks else None
        return (joined, rows, share, names), blank

    if not (is_shared and has_process_group()):
        (joined, rows, share, _), _ = join_own()
        return _taken(joined, _places_of_rows(rows, share))
    (joined, rows, share, names), blanks = share_outcome(join_own, None)
    places = _places_of_rows(_all_gather(rows), share)
    if joined is None:
        joined = next(x for x in map(pickle.loads, blanks) if x is not None)
    return _taken(_all_gather(joined, pad=for_a_second_join(pad), ragged=names), places)


def _fewest_steps(share: Share) -> int:
    last = share.ranks._replace(rank=share.ranks.world_size - 1)
    return share_of(share.order, share.batching, last).steps


def _rows_and_sizes(share: Share) -> tuple[Tensor, list[int]]:
    """The rows that this rank got, and how many were in each batch."""
    plans = list(share.plans())
    rows = torch.cat([as_positions(range(0)), *(as_positions(plan.positions) for plan in plans)])
    return rows, [stop - start for plan in plans for start, stop in plan.spans()]


def _joined(outputs: list[Any], sizes: list[int], pad: PadOption, ragged: object) -> Any:
    if len(outputs) != len(sizes):
        raise BadArgument(
            ValueError,
            f"got {len(outputs)} outputs, for the {len(sizes)} batches that this rank had in the "
            "last whole pass. Pass one tree for each.",
        )
    if not outputs:
        return None
    classifier = Classifier()
    groups, structure = with_named_columns(outputs, classifier.are_columns, ragged)
    for number, size in enumerate(sizes):
        if (count := rows_of_input(groups, number, structure, classifier).count) != size:
            raise Fault(
                f"input {number} does not fit its batch",
                f"{count} rows against {size}. Give each row of a batch one row of output.",
            )
    return _detach(cat_groups(structure, groups, classifier, 0, pad))


def _places_of_rows(rows: Tensor, share: Share) -> Tensor:
    """Where each row of the data is among `rows`. Of a repeated row, any place will do."""
    places = np.full(share.order.rows, -1, np.int64)
    places[rows.numpy()] = np.arange(len(rows))
    if not (missing := int((places < 0).sum())):
        return torch.from_numpy(places)
    if share.batching.drop_last or share.batching.uneven == "drop":
        remedy = 'Use a loader without drop_last and uneven="drop".'
    else:
        remedy = "Run each rank in a process of one torch.distributed group, all with one seed."
    raise BadArgument(ValueError, f"{missing} of the {len(places)} rows have no output. {remedy}")


def _taken(tree: object, places: Tensor) -> Any:
    classifier = Classifier()
    rows = checked_rows(*flatten(tree, classifier.is_column, ROWS), classifier)
    return rows.build(rows.take(index_of(places)))
