"""`Pad`, and what else `pad=` takes."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

from .._arguments import choice, integer
from .._arrays.memory import check_size
from .._tree.errors import BadArgument, brief, verb

Side = Literal["right", "left"]


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Pad:
    """How a field is padded, whatever the batch holds. It goes wherever a fill value does.

    It leaves alone a field that has one number a sample, but for the `dtype` of one that it names.

    Args:
        value: The fill.
        dim: The dimension or dimensions to pad, counted within one sample or row. The others must
            agree.
        side: The side on which the fill goes. By default the call's `pad_side`, or the right.
        multiple_of: Round each of them up to a multiple of this. By default the call's
            `pad_to_multiple_of`, unless there is a `length`.
        length: Pad each of them to this, or to its own of several. A longer sample is an error.
        truncate: First cut each of them to this, or to its own of several. `group_by`,
            `max_tokens` and `return_lengths` count what is left.
        keep: The part of a longer sample that stays.
        dtype: That of the result, which is then a tensor. It is not an integer for floats.
        mask: Put a bool tensor beside the field, which is false in the padding: under this key, or
            in the field of this name, which must be None. It has the dimensions in `dim`.

    Examples:
        >>> tt.collate([{"ids": [5, 6]}, {"ids": [7]}], pad=tt.Pad(0, side="left", length=3))
        {'ids': tensor([[0, 5, 6], [0, 0, 7]])}
        >>> tt.collate([{"ids": [4, 5, 6]}, {"ids": [7]}], pad=tt.Pad(truncate=2, mask="seen"))
        {'ids': tensor([[4, 5], [7, 0]]), 'seen': tensor([[ True,  True], [ True, False]])}
    """

    value: float
    dim: int | tuple[int, ...] = 0
    side: Side | None = None
    multiple_of: int | None = None
    length: int | tuple[int, ...] | None = None
    truncate: int | tuple[int, ...] | None = None
    keep: Literal["start", "end"] = "start"
    dtype: torch.dtype | None = None
    mask: str | None = None

    @verb
    def __init__(
        self,
        value: float = 0,
        *,
        dim: int | Sequence[int] = 0,
        side: Side | None = None,
        multiple_of: int | None = None,
        length: int | Sequence[int] | None = None,
        truncate: int | Sequence[int] | None = None,
        keep: Literal["start", "end"] = "start",
        dtype: torch.dtype | None = None,
        mask: str | None = None,
    ) -> None:
        choice("side", "right" if side is None else side, ("right", "left"))
        if multiple_of is not None and length is not None:
            raise BadArgument(ValueError, "multiple_of and length exclude each other. Pass one.")
        choice("keep", keep, ("start", "end"))
        if keep == "end" and truncate is None:
            raise BadArgument(ValueError, "keep has no effect without truncate.")
        if not isinstance(dtype, torch.dtype | None):
            raise BadArgument(TypeError, f"dtype must be one of torch's, got {brief(dtype)}.")
        if not isinstance(mask, str | None):
            raise BadArgument(TypeError, f"mask must be the name to give it, got {brief(mask)}.")
        vars(self).update(
            value=fill_number(value, "the fill must be a number"),
            dim=_integers("dim", dim, None),
            side=side,
            multiple_of=None if multiple_of is None else integer("multiple_of", multiple_of, 1),
            length=None if length is None else _integers("length", length, 0),
            truncate=None if truncate is None else _integers("truncate", truncate, 1),
            keep=keep,
            dtype=dtype,
            mask=mask,
        )
        for name, sizes in (("length", self.length), ("truncate", self.truncate)):
            if isinstance(sizes, tuple) and len(sizes) != len(as_tuple(self.dim)):
                raise BadArgument(
                    ValueError, f"{name}={sizes} does not have one size for each dim."
                )
        size = math.prod(as_tuple(self.length or 1)) * (self.multiple_of or 1)
        check_size(size, "one padded sample", "Pad to less.")

    def __repr__(self) -> str:
        given = {k: v for k, v in vars(self).items() if v != getattr(Pad, k, None)}
        return f"Pad({', '.join([f'{name}={value!r}' for name, value in given.items()])})"


PadOption = float | Pad | Mapping[Any, float | Pad | None] | None


def for_a_second_join(pad: PadOption) -> PadOption:
    """The `pad` for joining the results of joins with `pad`, which are truncated and have masks."""
    given = pad if isinstance(pad, Mapping) else {(): pad}
    again = dict(given)
    for name, fill in given.items():
        if isinstance(fill, Pad):
            again[name] = dataclasses.replace(fill, truncate=None, keep="start", mask=None)
            if fill.mask is not None:  # it has just the padded dimensions
                dims = tuple(range(len(as_tuple(fill.dim))))
                again[fill.mask] = Pad(False, dim=dims, side=fill.side)
    return pad if again == given else again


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
