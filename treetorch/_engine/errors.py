"""`TreeError`, and the faults that gather their path on the way up to the public call."""

import functools
import re
import reprlib
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from .paths import Path, parse_path

P = ParamSpec("P")
R = TypeVar("R")

MAX_DEPTH = 200
_MAX_KEYS_SHOWN = 12
_PATH_IN_TRACEBACK = re.compile(r"^treetorch\.\w+: \w+: .*? at ([.\[].*?): ", re.MULTILINE)

# What torch and NumPy raise when an array does not suit an operation.
ARRAY_ERRORS = (RuntimeError, TypeError, ValueError, IndexError, OverflowError)


class TreeError(ValueError):
    """A tree does not suit the operation. `path` is the tuple of keys that leads to the cause.

    Examples:
        >>> try:
        ...     tt.cat([{"obs": [torch.zeros(4, 9)]}, {"obs": [torch.zeros(4, 12)]}])
        ... except tt.TreeError as error:
        ...     print(error.path)
        ['obs'][0]
    """

    __module__ = "treetorch"

    def __init__(self, message: str = "", path: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.path: tuple[Any, ...] = Path(path)
        # A DataLoader rebuilds a worker's error from the text of its traceback alone.
        if message.startswith("Caught ") and (found := _PATH_IN_TRACEBACK.findall(message)):
            self.path = parse_path(found[-1])


class TreeIndexError(TreeError, IndexError):
    """An index is out of range. Being an `IndexError` ends `for row in dataset`."""


class Fault(TreeError):  # noqa: N818
    """An error on its way up, which does not know its verb or its whole path yet."""

    def __init__(self, problem: str, detail: str = "", path: Iterable[Any] = ()) -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.detail = detail

    def __str__(self) -> str:
        where = str(Path(self.path[:_MAX_KEYS_SHOWN])) or "the root"
        cut = "..." if len(self.path) > _MAX_KEYS_SHOWN else ""
        return f"{self.problem} at {where}{cut}: {self.detail}"

    def prepend(self, keys: Iterable[Any]) -> None:
        self.path = Path((*keys, *self.path))

    def publish(self, verb: str) -> TreeError:
        kind = TreeIndexError if isinstance(self.__cause__, IndexError) else TreeError
        return kind(f"{verb}: {self}", self.path)


def reports_paths(function: Callable[P, R]) -> Callable[P, R]:
    """Turn the faults of a public function into `TreeError`s that start with its name."""
    verb = function.__qualname__.removesuffix(".__init__").lstrip("_")

    @functools.wraps(function)
    def reporting(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Fault as fault:
            raise fault.publish(verb) from fault.__cause__

    return reporting


def located(error: Exception, path: Iterable[Any]) -> Exception:
    """The error to raise for one that the leaf at `path` caused."""
    # Callers catch running out of memory by its class, and no path is to blame for it.
    if isinstance(error, torch.OutOfMemoryError):
        return error
    if not isinstance(error, Fault):
        cause, error = error, Fault("failed", str(error))
        error.__cause__ = cause
    error.prepend(path)
    return error


def differs(position: int, detail: str) -> Fault:
    return Fault(f"input {position} differs from input 0", detail)


def kind_differs(position: int, found: Any, expected: Any) -> Fault:
    return differs(
        position, f"{brief(found)} against {brief(expected)}. Give all inputs the same structure."
    )


def too_deep() -> Fault:
    return Fault(
        "cycle or deep nesting",
        f"the tree contains itself, or is more than {MAX_DEPTH} levels deep. "
        "Break the cycle, or make one of its classes a leaf with tt.register_leaf.",
    )


def how_to_register(cls: type) -> str:
    return (
        f"Call tt.register({cls.__name__}, flatten, unflatten), where flatten(obj) returns "
        "(children, metadata) and unflatten(metadata, children) returns the object, "
        f"or tt.register_leaf({cls.__name__}) to pass it along whole."
    )


def brief(value: Any) -> str:
    """Name a value in a message."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    if value is None:
        return "None"
    return f"{type(value).__name__} {reprlib.repr(value)}"
