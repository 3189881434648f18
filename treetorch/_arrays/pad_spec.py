"""`Pad`."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from .._arguments import choice, integer
from .._tree.errors import BadArgument, Fault, brief, differs, verb
from .memory import check_size


@dataclasses.dataclass(frozen=True, init=False)
class Pad:
    """How a field is padded, whatever the batch holds. It goes wherever a fill value does.

    The call's `pad_side` and `pad_to_multiple_of` do not apply to it. It leaves alone a field that
    has one number a sample.

    Args:
        value: The fill.
        dim: The dimension or dimensions to pad, counted within one sample or row. The others must
            agree.
        side: The side on which the fill goes.
        multiple_of: Round each of them up to a multiple of this.
        length: Pad each of them to this, or to its own of several. A longer sample is an error.

    Examples:
        >>> tt.collate([{"ids": [5, 6]}, {"ids": [7]}], pad=tt.Pad(0, side="left", length=3))
        {'ids': tensor([[0, 5, 6], [0, 0, 7]])}
    """

    value: float
    dim: int | tuple[int, ...]
    side: Literal["right", "left"]
    multiple_of: int | None
    length: int | tuple[int, ...] | None

    @verb
    def __init__(
        self,
        value: float = 0,
        *,
        dim: int | Sequence[int] = 0,
        side: Literal["right", "left"] = "right",
        multiple_of: int | None = None,
        length: int | Sequence[int] | None = None,
    ) -> None:
        choice("side", side, ("right", "left"))
        if multiple_of is not None and length is not None:
            raise BadArgument(ValueError, "multiple_of and length exclude each other. Pass one.")
        vars(self).update(
            value=fill_number(value, "the fill must be a number"),
            dim=_integers("dim", dim, None),
            side=side,
            multiple_of=None if multiple_of is None else integer("multiple_of", multiple_of, 1),
            length=None if length is None else _integers("length", length, 0),
        )
        if isinstance(self.length, tuple) and len(self.length) != len(dims_of(self)):
            raise BadArgument(ValueError, f"length={length} does not have one size for each dim.")
        sizes = self.length if isinstance(self.length, tuple) else [self.length or 1]
        check_size(math.prod(sizes) * (self.multiple_of or 1), "one padded sample", "Pad to less.")


PadOption = float | Pad | Mapping[Any, float | Pad | None] | None


def fill_number(value: object, rule: str) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, numbers.Number):
        raise BadArgument(TypeError, f"{rule}. Got {brief(value)}.")
    return value  # type: ignore[return-value]


def _integers(name: str, given: int | Sequence[int], minimum: int | None) -> int | tuple[int, ...]:
    if not isinstance(given, Sequence):
        return integer(name, given, minimum)
    if not given:
        raise BadArgument(ValueError, f"{name} is empty. Pass at least one.")
    return tuple([integer(name, number, minimum) for number in given])


def dims_of(pad: Pad) -> tuple[int, ...]:
    return pad.dim if isinstance(pad.dim, tuple) else (pad.dim,)


def axes_of(pad: Pad, ndim: int) -> list[int]:
    axes = [dim % ndim for dim in dims_of(pad) if -ndim <= dim < ndim]
    if len(set(axes)) < len(dims_of(pad)):
        raise Fault(
            f"Pad(dim={pad.dim}) does not fit",
            f"a sample or row has {ndim} dimension{'s' * (ndim != 1)}. Name each at most once, "
            "or give this field its own Pad: pad={name: ...}.",
        )
    return axes


def padded_size(pad: Pad, sizes: Sequence[int], which: int = 0) -> int:
    """Of the dimension that is at `which` among the declared ones."""
    longest, multiple = max(sizes), pad.multiple_of or 1
    if pad.length is None:
        return -(-longest // multiple) * multiple
    length = pad.length[which] if isinstance(pad.length, tuple) else pad.length
    if longest > length:
        raise Fault(
            f"input {sizes.index(longest)} is too long",
            f"{longest} against Pad(length={pad.length}). Cut it first, or raise the length.",
        )
    return length


def padded_shape(pad: Pad, shapes: Sequence[Sequence[int]]) -> list[int]:
    """For samples or rows of these shapes, which have as many dimensions."""
    shape, axes = list(shapes[0]), axes_of(pad, len(shapes[0]))
    for position, own in enumerate(shapes):
        for axis, size in enumerate(own):
            if size != shape[axis] and axis not in axes:
                raise differs(
                    position,
                    f"size {size} against {shape[axis]} in dimension {axis} of a sample or row, "
                    f"which Pad(dim={pad.dim}) does not pad. Add it to dim.",
                )
    for which, axis in enumerate(axes):
        shape[axis] = padded_size(pad, [own[axis] for own in shapes], which)
    return shape
