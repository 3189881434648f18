"""Saying aloud that a value with two likely meanings was given one of them."""

import sys
import warnings
from collections.abc import Hashable, Iterable
from types import FrameType
from typing import Any

from torch.compiler import is_dynamo_compiling

from .paths import Path

_PACKAGE = __name__.partition(".")[0]


class AmbiguityWarning(UserWarning):
    """A value has two likely meanings. The message says which was taken, and how to declare each.

    `path` is the tuple of keys that leads to the value.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True) as caught:
        ...     warnings.simplefilter("always")
        ...     parts = tt.split({"x": torch.zeros(2), "names": ("a", "b")}, 1)
        >>> caught[0].category is tt.AmbiguityWarning, caught[0].message.path
        (True, ('names',))
    """

    __module__ = "treetorch"

    def __init__(self, message: str = "", path: Iterable[Hashable] = ()) -> None:
        super().__init__(message)
        self.path: tuple[Any, ...] = Path(path)


def warn_of_guess(value: str, path: Path, detail: str) -> None:
    if is_dynamo_compiling():  # a warning would break the graph
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame, level = frame.f_back, level + 1
    message = f"{value} at {str(path) or 'the root'}: {detail}"
    warnings.warn(AmbiguityWarning(message, path), stacklevel=level)
