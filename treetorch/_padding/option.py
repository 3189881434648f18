"""`Pad`, and what else `pad=` takes."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from .._arguments import choice, integer
from .._arrays.memory import check_size
from .._tree.errors import BadArgument, brief, verb

Side = Literal["right", "left"]


@dataclasses.dataclass(frozen=True, init=False)
class Pad:
    """How a field is padded, whatever the batch holds. It goes wherever a fill value does.

    It leaves alone a field that has one number a sample.

    Args:
        value: The fill.
        dim: The dimension or dimensions to pad, counted within one sample or row. The others must
            agree.
        side: The side on which the fill goes. By default the call's `pad_side`, or the right.
        multiple_of: Round each of them up to a multiple of this. By default the call's
            `pad_to_multiple_of`, unless there is a `length`.
        length: Pad each of them to this, or to its own of several. A longer sample is an error.

    Examples:
        >>> tt.collate([{"ids": [5, 6]}, {"ids": [7]}], pad=tt.Pad(0, side="left", length=3))
        {'ids': tensor([[0, 5, 6], [0, 0, 7]])}
    """

    value: float
    dim: int | tuple[int, ...]
    side: Side | None
    multiple_of: int | None
    length: int | tuple[int, ...] | None

    @verb
    def __init__(
        self,
        value: float = 0,
        *,
        dim: int | Sequence[int] = 0,
        side: Side | None = None,
        multiple_of: int | None = None,
        length: int | Sequence[int] | None = None,
    ) -> None:
        choice("side", "right" if side is None else side, ("right", "left"))
        if multiple_of is not None and length is not None:
            raise BadArgument(ValueError, "multiple_of and length exclude each other. Pass one.")
        vars(self).update(
            value=fill_number(value, "the fill must be a number"),
            dim=_integers("dim", dim, None),
            side=side,
            multiple_of=None if multiple_of is None else integer("multiple_of", multiple_of, 1),
            length=None if length is None else _integers("length", length, 0),
        )
        if isinstance(self.length, tuple) and len(self.length) != len(as_tuple(self.dim)):
            raise BadArgument(ValueError, f"length={length} does not have one size for each dim.")
        size = math.prod(as_tuple(self.length or 1)) * (self.multiple_of or 1)
        check_size(size, "one padded sample", "Pad to less.")


PadOption = float | Pad | Mapping[Any, float | Pad | None] | None


def fill_number(value: object, rule: str) -> float:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, numbers.Number):
        raise BadArgument(TypeError, f"{rule}. Got {brief(value)}.")
    return value  # type: ignore[return-value]


def as_tuple(numbers: int | tuple[int, ...]) -> tuple[int, ...]:
    return numbers if isinstance(numbers, tuple) else (numbers,)


def _integers(name: str, given: int | Sequence[int], minimum: int | None) -> int | tuple[int, ...]:
    if not isinstance(given, Sequence):
        return integer(name, given, minimum)
    if not given:
        raise BadArgument(ValueError, f"{name} is empty. Pass at least one.")
    return tuple([integer(name, number, minimum) for number in given])
