"""Keeping a fill from passing for a label or a mask, in a field that it was not given for."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from .._arrays.dtypes import fits
from .._tree.errors import Fault
from .._tree.names import Match
from .._tree.paths import Path
from .option import Pad, PadOption

_IGNORED_LABEL = -100  # as in the losses of torch


class Misfills:
    """The fields of one call that `pad` must not fill. Each error shows a `pad` that suits all."""

    def __init__(self, pad: PadOption) -> None:
        self.given: Mapping[Hashable, Any] = pad if isinstance(pad, Mapping) else {(): pad}
        # For each field: its path, whether it is more a mask than a label, and the fill it got.
        self.fields: list[tuple[Path, bool, object]] = []

    def objection(
        self, path: Path, match: Match, value: float
    ) -> Callable[[torch.dtype], Fault] | None:
        """The innermost telling key counts, unless the fill was given for it or for one below."""
        for key in path[match.depth :][::-1]:
            name = key.lower() if isinstance(key, str) else ""
            label, mask = max(name.rfind("label"), name.rfind("target")), name.rfind("mask")
            if (label >= 0 and value.real >= 0) or (mask >= 0 and value != 0):
                self.fields.append((path, mask > label, self.given[match.name]))
                return functools.partial(self._refusal, len(self.fields) - 1, value)
            if label >= 0 or mask >= 0:
                break
        return None

    def _refusal(self, number: int, value: float, dtype: torch.dtype) -> Fault:
        better = dict(self.given)
        for position, (path, is_mask, given) in enumerate(self.fields):
            fill = 0 if is_mask else _no_class(dtype) if position == number else _IGNORED_LABEL
            name = path[0] if len(path) == 1 else tuple(path)
            better[name] = (
                dataclasses.replace(given, value=fill) if isinstance(given, Pad) else fill
            )
        shown = ", ".join([f"{name!r}: {_typed(fill)}" for name, fill in better.items()])
        meaning = "a part of the mask" if self.fields[number][1] else "a label"
        return Fault(
            f"the fill could pass for {meaning}",
            f"{value!r} was not given for this field by name. Name it with its fill, as in "
            f"pad={{{shown}}}.",
        )


def _no_class(dtype: torch.dtype) -> int:
    if fits(_IGNORED_LABEL, dtype):
        return _IGNORED_LABEL
    return 0 if dtype == torch.bool else -1 if dtype.is_floating_point else torch.iinfo(dtype).max


def _typed(fill: object) -> str:
    return f"tt.{fill!r}" if isinstance(fill, Pad) else repr(fill)
