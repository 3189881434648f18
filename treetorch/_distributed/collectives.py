"""Letting all ranks agree on a tree before any of them waits for its data."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch
import torch.distributed as dist

from .._tree.equality import same
from .._tree.errors import BadArgument, Fault, brief
from .._tree.paths import Path
from .._tree.structure import Structure, node_paths

R = TypeVar("R")

ProcessGroup: TypeAlias = "dist.ProcessGroup | None"


def has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def transport_device(group: ProcessGroup) -> torch.device:
    """A device that `group` has a backend for. The CPU is one that every rank can use."""
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    return torch.device(kinds[0], torch.get_device_module(kinds[0]).current_device())


def share_outcome(
    attempt: Callable[[], tuple[R, object]], group: ProcessGroup
) -> tuple[R, list[bytes]]:
    """Run `attempt`, which returns a result to keep and a message to send, on every rank.

    Returns the result and the pickled messages of all ranks. If any rank fails, all raise.
    """
    if dist.get_rank(group) < 0:
        raise BadArgument(
            ValueError, f"rank {dist.get_rank()} is not in the group. Call it on the members only."
        )
    failure: Exception | None = None
    outcome: tuple[object, ...]
    try:
        result, message = attempt()
        outcome = (pickle.dumps(message),)
    except Fault as fault:
        failure, outcome = fault, (fault.problem, fault.detail, _portable(fault.path))
    except Exception as error:  # whatever it is, the other ranks must not wait for this one
        kind = error.kind if isinstance(error, BadArgument) else type(error)
        failure, outcome = error, ("failed", f"{kind.__name__}: {error}", ())
    outcomes: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(outcomes, outcome, group=group)
    for rank, (first, *rest) in enumerate(outcomes):
        if rest:
            is_common = all(other == outcomes[rank] for other in outcomes)
            raise Fault(first if is_common else f"{first} on rank {rank}", *rest) from failure
    return result, [message for (message,) in outcomes]


def _portable(path: Sequence[Hashable]) -> Path:
    return Path(key if isinstance(key, str | int) else repr(key) for key in path)


class _Place(NamedTuple):
    path: Path
    kind: str
    static: dict[str, object]
    leaf: Any


class Outline:
    """One rank's structure, by path and class name, with a `summary` of each leaf.

    Ranks may order their keys differently, and may define their classes inside functions.
    """

    def __init__(self, structure: Structure, summaries: Sequence[object]) -> None:
        remaining = iter(summaries)
        self.places = {
            str(path): _Place(
                _portable(path),
                "a leaf" if cls is None else "None" if cls is type(None) else cls.__qualname__,
                static,
                next(remaining) if cls is None else None,
            )
            for path, cls, static in node_paths(structure)
        }
        self.names = [name for name, place in self.places.items() if place.kind == "a leaf"]

    def summary(self, name: str) -> Any:
        return self.places[name].leaf


def check_outlines(outlines: Sequence[Outline]) -> None:
    first = outlines[0].places
    for rank, outline in enumerate(outlines[1:], 1):
        for name in {**first, **outline.places}:
            wanted, found = first.get(name), outline.places.get(name)
            if wanted is None or found is None or wanted.kind != found.kind:
                kinds = ["nothing" if place is None else place.kind for place in (found, wanted)]
                detail = " against ".join(kinds)
            elif not same(wanted.static, found.static):
                detail = f"static values {brief(found.static)} against {brief(wanted.static)}"
            else:
                continue
            raise Fault(
                f"rank {rank} differs from rank 0",
                f"{detail}. Give all ranks the same structure, with zero rows if need be. "
                "A list with one entry a row must be a tt.Column.",
                (outline.places if wanted is None else first)[name].path,
            )
