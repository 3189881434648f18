"""`Packed`: a batch of packs, and how a model keeps its documents apart."""

import dataclasses
import sys
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from .._move.convert import pin_memory
from .._move.move import to
from .._padding.spec import IGNORED_LABEL
from .._rows.kinds import Classifier
from .._tree.builds import flatten
from .._tree.errors import BadArgument, Fault, brief, unnamed, verb
from .._tree.names import names_for
from .._tree.nodes.base import ROWS
from .._tree.structure import leaf_paths

T = TypeVar("T")

_to, _pin_memory = unnamed(to), unnamed(pin_memory)


@dataclasses.dataclass
class Packed(Generic[T]):
    """A batch of `Packs`. A *piece* is a document, or the part of one that is in a pack.

    Examples:
        >>> packs = tt.data.Packs({"input_ids": tt.Ragged.from_rows([[5, 6], [7]])}, 4)
        >>> batch = next(tt.iter_batches(packs, 1))
        >>> batch.positions, batch.segments
        (tensor([[0, 1, 0, 0]]), tensor([[1, 1, 2, 0]]))
        >>> batch.causal_lm()["labels"]
        tensor([[-100, 6, -100, -100]])
    """

    data: T
    """Your tree. A `Ragged` is a tensor `[packs, length, ...]`. Any other array is a `Ragged`, and
    a column a `Column` for each pack, with an entry for each piece."""
    positions: Tensor
    """int64 `[packs, length]`: from 0 in each piece, and again in the padding."""
    segments: Tensor
    """int64 `[packs, length]`: 1, 2, ... for the pieces of a pack, and 0 in the padding."""

    def offsets(self) -> Tensor:
        """int32: the bounds of the pieces and paddings in the flattened batch.

        Variable-length attention takes them as the cumulative lengths.
        """
        is_start = self._is_start().flatten()
        return torch.cat([is_start, is_start.new_ones(1)]).nonzero()[:, 0].int()

    def attention_mask(self, causal: bool = True) -> Tensor:
        """bool `[packs, 1, length, length]`, for `scaled_dot_product_attention`.

        The padding attends to itself, so that no row of the result is NaN.
        """
        is_same = self.segments[..., None, :, None] == self.segments[..., None, None, :]
        return is_same.tril_() if causal else is_same

    @verb
    def causal_lm(self, ids: Hashable = "input_ids", labels: Hashable = None) -> dict[str, Any]:
        """The keyword arguments of a causal model of transformers: `model(**batch.causal_lm())`.

        No token sees another piece, or is asked to predict one. Add no `attention_mask` and no
        cache: with either, the model would no longer find the pieces from their positions. Nor can
        a model that takes no `position_ids`, such as BLOOM, MPT or Mamba.

        Args:
            ids: The name or path of the tokens, unless they are all of `data`.
            labels: That of the labels. By default the field `"labels"`, or else the tokens. They
                are -100 in the padding, and at the start of each piece.
        """
        _refuse_old_transformers()
        tokens = self._field(ids)
        targets = self._field("labels", tokens) if labels is None else self._field(labels)
        offsets, is_ignored = self.offsets(), self._is_start() | (self.segments == 0)
        longest = int(offsets.diff().max()) if len(offsets) > 1 else 0
        return {
            "input_ids": tokens,
            "labels": targets.masked_fill(is_ignored, IGNORED_LABEL),
            "position_ids": self.positions,
            "use_cache": False,
            # FlashAttention reads the positions only in a batch of one pack.
            **dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), offsets),
            **dict.fromkeys(("max_length_q", "max_length_k"), longest),
        }

    @verb
    def to(self, *args: object, **kwargs: Any) -> "Packed[T]":
        """As `tt.to`, for the frameworks that move a batch by this method."""
        return _to(self, *args, **kwargs)

    @verb
    def pin_memory(self) -> "Packed[T]":
        """As `tt.pin_memory`. `DataLoader(pin_memory=True)` calls it."""
        return _pin_memory(self)

    def _is_start(self) -> Tensor:
        before = torch.full_like(self.segments[..., :1], -1)
        return self.segments.diff(prepend=before) != 0

    def _field(self, name: Hashable, default: Tensor | None = None) -> Tensor:
        values, structure = flatten(self.data, Classifier().is_column, ROWS)
        fields = dict(zip(leaf_paths(structure), values, strict=True))
        found = [path for path in fields if not path or names_for(path, [name])]
        if not found and default is not None:
            return default
        if len(found) != 1:
            names = [path.dotted() for path in found or fields][:20]
            raise Fault(f"{name!r} names {len(found)} fields", f"give the path of one of {names}.")
        field = fields[found[0]]
        is_integer = isinstance(field, Tensor) and not field.is_floating_point()
        if not (is_integer and field.shape == self.segments.shape):
            detail = f"{brief(field)}. Name a field with one integer a token, as ids= or labels=."
            raise Fault("no tokens", detail, found[0])
        return field.long()  # type: ignore[no-any-return]


def _refuse_old_transformers() -> None:
    version = getattr(sys.modules.get("transformers"), "__version__", None)
    if version and tuple(map(int, version.split(".")[:2])) < (4, 55):
        raise BadArgument(
            RuntimeError,
            f"with transformers {version}, the documents of a pack could attend to each other. "
            "Upgrade it to 4.55 or later.",
        )


torch.serialization.add_safe_globals([Packed])
