"""`TreeError`, and the faults that learn their path and verb on the way up to the public call."""

import functools
import re
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from .classes import ARRAY_TYPES
from .paths import Path, parse_path, printable
from .torch_private import constant_when_compiled, is_tracing_one_graph
from .tracing import CAN_TRACE, refuse_tracing

F = TypeVar("F", bound=Callable[..., object])
R = TypeVar("R")

MAX_DEPTH = 200
MAX_REPEATED_ENTRIES = 100_000_000
_MAX_KEYS_SHOWN = 12
# A key in quotes may hold the very words that stand around a path.
_QUOTED = r"""(?<!\w)b?(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""
_PATH_IN_TRACEBACK = re.compile(
    rf"""^treetorch\.\w+: [\w.]+: (?:{_QUOTED}|[^'"\n]|(?<=[ac-z])')*?"""
    rf""" at ((?=[.\[])(?:{_QUOTED}|[^'":\n])+|the root): """,
    re.MULTILINE,
)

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

    def __init__(self, message: str = "", path: Iterable[Hashable] = ()) -> None:
        self.args = (message,)  # dynamo cannot trace the constructor of `ValueError`
        self.path: tuple[Any, ...] = Path(path)
        # A DataLoader rebuilds a worker's error from the text of its traceback alone.
        if message.startswith("Caught ") and (found := _PATH_IN_TRACEBACK.findall(message)):
            self.path = parse_path(found[-1])


class TreeIndexError(TreeError, IndexError):
    """The `TreeError` for an index out of range. As an `IndexError`, it ends `for x in dataset`."""


class Fault(TreeError):  # noqa: N818
    """An error on its way up, which does not know its verb or its whole path yet."""

    def __init__(self, problem: str, detail: str = "", path: Iterable[Hashable] = ()) -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.detail = detail

    def __str__(self) -> str:
        where = str(Path(self.path[:_MAX_KEYS_SHOWN])) or "the root"
        cut = "..." if len(self.path) > _MAX_KEYS_SHOWN else ""
        return f"{self.problem} at {where}{cut}: {self.detail}"

    def prepend(self, keys: Iterable[Hashable]) -> None:
        self.path = Path((*keys, *self.path))

    def publish(self, verb: str) -> Exception:
        kind = TreeIndexError if isinstance(self.__cause__, IndexError) else TreeError
        return kind(f"{verb}: {self}", self.path)


class BadArgument(Exception):  # noqa: N818
    """An error of that `kind` about an argument, which does not know its verb yet."""

    def __init__(self, kind: type[Exception], message: str) -> None:
        self.args = (message,)
        self.kind = kind

    def publish(self, verb: str) -> Exception:
        return self.kind(f"{verb}: {self}")


def verb(function: F, name: str = "") -> F:
    """Make `function` public: its errors start with its name, or with `name`."""
    name = name or re.sub(r"\.__\w+__$", "", function.__qualname__)

    @functools.wraps(function)
    def reporting(*args: object, **kwargs: object) -> object:
        if not CAN_TRACE:
            refuse_tracing()
        try:
            return function(*args, **kwargs)
        except (Fault, BadArgument) as fault:
            if is_dynamo_compiling() and isinstance(fault, Fault):
                _end_tracing(f"{name}: {fault.__str__()}", fault.path.__str__())
            raise fault.publish(name) from fault.__cause__

    return reporting  # type: ignore[return-value]  # dynamo could not set attributes after a `cast`


class _TracingError(TreeError, AssertionError):
    """Dynamo hides every error of traced code in one of its own, except an `AssertionError`."""


@constant_when_compiled
def _end_tracing(message: str, path: str) -> None:
    """Raise while dynamo traces with `fullgraph=True`.

    Without it, dynamo runs the call again in Python, which raises as usual.
    """
    if is_tracing_one_graph():
        raise _TracingError(message, parse_path(path))


def unnamed(public: F) -> F:
    """A verb for another one to call, whose name the errors should then have."""
    function: F = vars(public)["__wrapped__"]
    return function


def named_lazily(name: str, steps: Iterator[R]) -> Iterator[R]:
    """`verb`, for the errors that an iterator raises after the call has returned."""
    try:
        yield from steps
    except (Fault, BadArgument) as fault:
        raise fault.publish(name) from fault.__cause__


def located(error: Exception, path: Iterable[Hashable]) -> Exception:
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


def kind_differs(position: int, found: object, expected: object) -> Fault:
    return differs(
        position, f"{brief(found)} against {brief(expected)}. Give all inputs the same structure."
    )


def structure_differs(found: object, expected: type | None) -> Fault:
    name = "a leaf" if expected is None else expected.__name__
    return differs(1, f"{brief(found)} against {name}. Give it the structure of the tree.")


def too_deep() -> Fault:
    return Fault(
        "cycle or deep nesting",
        f"the tree contains itself, or is more than {MAX_DEPTH} levels deep. "
        "Break the cycle, or make one of its classes a leaf with tt.register_leaf.",
    )


def too_repetitive() -> Fault:
    return Fault(
        "too many repeats",
        f"the containers that appear more than once add over {MAX_REPEATED_ENTRIES:,} entries to "
        "the tree. Keep one of each, or make one of their classes a leaf with tt.register_leaf.",
    )


def brief(value: object) -> str:
    """Name a value in a message."""
    if isinstance(value, torch.Tensor) and value.is_nested and value.layout is torch.strided:
        return "a strided nested tensor"  # it has no shape
    if isinstance(value, ARRAY_TYPES):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    if value is None:
        return "None"
    return f"{printable(type(value).__name__)} {printable(reprlib.repr(value))}"


def contrast(found: object, expected: object) -> str:
    """Name two values that differ, also where their names are the same."""
    one, other = brief(found), brief(expected)
    return f"{one} against {other}{' with other contents' * (one == other)}"
