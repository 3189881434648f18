"""`Packs`: a position is turned into pieces of documents, which are laid end to end."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from operator import methodcaller
from typing import Any, Literal, TypeVar, final

import numpy as np
import torch
from torch import Tensor

from .._arguments import choice, integer
from .._arrays import kernels
from .._arrays.indexing import Positions, as_vector, digest
from .._arrays.memory import check_size
from .._arrays.pages import Spans
from .._arrays.segments import offsets_in_numpy, places_in_numpy, take_segments, with_offsets
from .._padding.arrays import SegmentPadder
from .._padding.option import PadOption
from .._padding.spec import Padding, paddings_for
from .._rows.blocks import Blocks
from .._rows.kinds import leaf_of
from .._rows.leaf import Leaf
from .._rows.ragged import Segmented, is_dense, ragged_of
from .._rows.rows import Rows, TreeOrView, rows_of_data
from .._rows.selection import Index, rows_at
from .._tree.builds import flatten
from .._tree.classes import NumPyArray
from .._tree.errors import BadArgument, Fault, verb
from .._tree.nodes.base import ROWS
from .._tree.structure import Structure, branch_of, each_leaf, leaf_paths, metadata_of
from .fitting import BestFit, ByBlock, EndToEnd, Fit
from .packed import Packed
from .view import Recipe, ViewLeaf, ViewOfRows, ViewRows

T = TypeVar("T")


@final
class Packs(ViewOfRows[Packed[T]]):
    """Each row is `length` tokens of several documents, and a batch is a `Packed`.

    Each token comes once, unless it is truncated. An empty document is in no pack. Which documents
    share a pack depends on their lengths alone.

    Args:
        data: A tree or another view, with a document in each row. Its `Ragged` fields are the
            tokens, and must all have the same lengths.
        length: Tokens in a pack.
        pad: The fill after the last piece, or a mapping from field name or path to one. The others
            get 0. A `Pad` may give a `dtype`.
        fit: `"best"` keeps documents whole, and leaves little padding. `"cut"` lays them end to end
            in their order, and cuts after every `length` tokens.
        long: For a document over `length`: `"split"` it into pieces, or `"truncate"` it. With
            `fit="cut"`, it is split unless you truncate it.

    Examples:
        >>> documents = tt.Ragged.from_rows([[1, 1], [2, 2, 2], [3], [4]])
        >>> tt.index(tt.data.Packs(documents, 4), [0, 1]).data
        tensor([[2, 2, 2, 3], [1, 1, 4, 0]])
    """

    @verb
    def __init__(
        self,
        data: TreeOrView[T],
        length: int,
        *,
        pad: PadOption = 0,
        fit: Literal["best", "cut"] = "best",
        long: Literal["error", "split", "truncate"] = "error",
    ) -> None:
        length = integer("length", length, 1)
        check_size(8 * length, "one pack", "Lower the length.")
        choice("fit", fit, ("best", "cut"))
        choice("long", long, ("error", "split", "truncate"))
        self._rows = self._rows_over(rows_of_data(data), length, copy.copy(pad), fit, long)

    @staticmethod
    def _rows_over(data: Rows, length: int, pad: PadOption, fit: str, long: str) -> Rows:
        are_tokens = [isinstance(leaf.model, Segmented) for leaf in data.leaves]
        paddings = paddings_for({(): 0, **pad} if isinstance(pad, Mapping) else pad, data.structure)
        pad_to_length = functools.partial(_padder_of, length)
        padders = each_leaf(data.structure, pad_to_length, data.leaves, are_tokens, paddings)
        fitted, blocks, lengths = _fitted(data, _token_fields(are_tokens), length, fit, long)
        tokens = data.leaves[are_tokens.index(True)].model.arrays()[0]
        device = None if getattr(tokens, "is_cpu", True) else tokens.device
        lay_out = functools.partial(_Layout, fitted, length, device)
        packed = functools.partial(_PackedLeaf, fitted.count, lay_out)

        def pack(leaf: Leaf, padder: SegmentPadder | None) -> Leaf:
            if padder is not None:
                return packed(functools.partial(_tokens, leaf, padder), leaf)
            take = functools.partial(_entry_for_each_piece, leaf)
            return packed(take, leaf) if leaf.has_rows else leaf

        leaves = list(map(pack, data.leaves, padders))
        leaves += [packed(methodcaller("numbers", which)) for which in range(2)]
        terms = {"length": length, "fit": fit, "long": long}
        options, terms = {**terms, "pad": pad}, {**terms, "lengths": digest(*lengths)}
        recipe = Recipe("Packs", [data], options, terms)
        packs = ViewRows.by(recipe, leaves, _inside_packed(data.structure), fitted.count)
        packs.blocks = blocks
        return packs


def _fitted(
    data: Rows, fields: list[int], length: int, fit: str, long: str
) -> tuple[Fit, Blocks | None, list[NumPyArray]]:
    """The fit, the blocks of its packs, and the lengths of the documents in each of the data's."""

    def lengths_of(rows: range) -> NumPyArray:
        lengths = _shared_lengths(data, fields, rows)
        if fit == "best" and long == "error":
            _refuse_long(lengths, length, rows.start)
        return np.minimum(lengths, length) if long == "truncate" else lengths

    def fit_of(lengths: NumPyArray) -> Fit:
        return (BestFit if fit == "best" else EndToEnd)(lengths, length)

    if (blocks := data.blocks) is None:
        lengths = lengths_of(range(data.count))
        return fit_of(lengths), None, [lengths]
    blocks.refuse_if_scattered()
    each = (lengths_of(range(*span)) for span in pairwise(blocks.bounds.tolist()))
    narrow = [lengths.astype(np.min_scalar_type(lengths.max())) for lengths in each]
    by_block = ByBlock(fit_of, narrow, 2 * blocks.most_in_a_buffer)
    return by_block, blocks.with_counts(by_block.counts), narrow


def _padder_of(
    length: int, leaf: Leaf, is_tokens: bool, padding: Padding | None
) -> SegmentPadder | None:
    if not is_tokens:
        return None
    if padding is None:
        raise Fault("a Ragged without a fill", "a pack may end in padding, so give it one in pad.")
    shape = (padding.side, padding.multiple, padding.length, padding.truncate, padding.mask)
    if shape != ("right", 1, None, None, None) or not padding.pads_only_length:
        raise Fault(
            "a Pad that does not suit packs",
            "it may give only a fill and a dtype. To truncate, pass long. For a mask, use the "
            "batch's attention_mask() or causal_lm(), which keep its documents apart.",
        )
    padder = SegmentPadder(leaf.model.arrays()[0], padding._replace(dim=0, length=length))
    padding.fill_for(padder.dtype, True)
    return padder


def _token_fields(are_tokens: list[bool]) -> list[int]:
    fields = [place for place, is_tokens in enumerate(are_tokens) if is_tokens]
    if not fields:
        raise Fault(
            "no Ragged to pack",
            "make one of the documents, with tt.Ragged.from_rows or tt.Ragged(tokens, offsets).",
        )
    return fields


def _shared_lengths(data: Rows, fields: list[int], rows: range) -> NumPyArray:
    paths, every_row = leaf_paths(data.structure), rows_at(rows)
    lengths = data.leaves[fields[0]].lengths(0, every_row)
    for place in fields[1:]:
        own = data.leaves[place].lengths(0, every_row)
        if (differs := own != lengths).any():
            row = differs.argmax()
            raise Fault(
                "fields of different lengths",
                f"row {rows[row]} has {own[row]} tokens, against {lengths[row]} at "
                f"{paths[fields[0]]}. Every Ragged is packed token by token. Keep any other "
                "sequences in a tt.Column.",
                paths[place],
            )
    return lengths


def _refuse_long(lengths: NumPyArray, length: int, first: int) -> None:
    if len(lengths) and lengths[row := lengths.argmax()] > length:
        raise BadArgument(
            ValueError,
            f"row {first + row} has {lengths[row]} tokens, more than length={length}. Pass "
            'long="split" or long="truncate", or leave such rows out with tt.data.Subset.',
        )


def _inside_packed(data: Structure) -> Structure:
    placeholder: Any = 0
    packed = flatten(Packed(placeholder, placeholder, placeholder), None, ROWS)[1]
    assert packed is not None
    return branch_of(packed[1], metadata_of(packed), [data, None, None])


class _Layout:
    """Where the pieces lie in a batch of packs. All its leaves share one."""

    def __init__(self, fit: Fit, length: int, device: torch.device | None, index: Index) -> None:
        self.pieces, self.copies = fit.pieces(as_vector(index.positions(fit.count))), index.copies
        self._length, self._device = length, device
        self._numbers: Sequence[Tensor] = ()

    def numbers(self, which: int) -> Tensor:
        """The positions, or the segments. A question about the pieces alone needs neither."""
        if not self._numbers:
            (_, cuts, counts), length = self.pieces, self._length
            check_size(8 * len(counts) * length, "these packs", "Take fewer at a time.")
            self._numbers = kernels.number_pieces(cuts, counts, length) or self._numbered(length)
        return self._numbers[which].to(self._device) if self._device else self._numbers[which]

    def _numbered(self, length: int) -> tuple[Tensor, Tensor]:
        """The kernel's plain form. The padding of each pack counts as one more piece."""
        (_, cuts, counts), ends = self.pieces, self.piece_bounds()[1:]
        numbers = np.insert(places_in_numpy(1, counts), ends, 0)
        sizes = np.insert(cuts[:, 1] - cuts[:, 0], ends, length - np.diff(self.token_bounds()))
        positions = torch.from_numpy(places_in_numpy(0, sizes))
        segments = torch.from_numpy(numbers.repeat(sizes))
        return positions.view(-1, length), segments.view(-1, length)

    def piece_bounds(self) -> NumPyArray:
        """Where each pack starts among the pieces, and where the last one ends."""
        return offsets_in_numpy(self.pieces.counts)

    def token_bounds(self) -> NumPyArray:
        """Where each pack starts among the tokens of the pieces, and where the last one ends."""
        cuts = self.pieces.cuts
        return offsets_in_numpy(cuts[:, 1] - cuts[:, 0]).take(self.piece_bounds())


def _tokens(source: Leaf, padder: SegmentPadder, layout: _Layout) -> Tensor:
    documents, cuts, counts = layout.pieces
    packs = padder.pack_by_kernel(source.stored(), documents, cuts, counts)
    if packs is not None:
        return packs
    pieces = leaf_of(source.take(rows_at(torch.from_numpy(documents), cuts=cuts)))
    values, bounds = pieces.arrays()[0], layout.token_bounds()
    if len(values) != bounds[-1]:
        raise Fault("the documents have become shorter", "make the packs anew.")
    return padder.pad_truncated(with_offsets(values, bounds))


def _entry_for_each_piece(source: Leaf, layout: _Layout) -> object:
    taken = source.take(rows_at(torch.from_numpy(layout.pieces.documents), layout.copies))
    if is_dense(taken):
        return ragged_of(with_offsets(taken, layout.piece_bounds()))
    return leaf_of(taken).in_groups(layout.pieces.counts.tolist())


class _PackedLeaf(ViewLeaf):
    def __init__(
        self,
        count: int,
        lay_out: Callable[[Index], _Layout],
        take: Callable[[_Layout], object],
        source: Leaf | None = None,
    ) -> None:
        super().__init__(count)
        self._lay_out, self._take, self._source = lay_out, take, source

    def mapped_spans(self, index: Index) -> Iterable[Spans]:
        if self._source is None:
            return ()
        documents, cuts, _ = index.derived(self._lay_out).pieces
        return self._source.mapped_spans(rows_at(torch.from_numpy(documents), cuts=cuts))

    def padded(self, padding: Padding, among: Positions | None = None) -> Leaf:
        """A column has a `Column` for each pack, which is never padded, so none need be read."""
        return super().padded(padding, among) if self.model.arrays() else self

    def take(self, index: Index) -> Any:
        taken = self._take(index.derived(self._lay_out))
        if index.cuts is None:
            return taken
        whole = Segmented(taken).arrays()
        return ragged_of(take_segments(whole, range(whole.rows), index.cuts))
