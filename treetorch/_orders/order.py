"""An order maps the places of an epoch to rows. Stored states refer to what each one gives."""

import abc
import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._arrays.indexing import Positions, as_vector, digest
from .._tree.classes import NumPyArray
from .._tree.errors import BadArgument
from .shuffle import Shuffle

Places = range | NumPyArray
# Each is a position, and the number of ranks among which the rest of an epoch was split there.
Splits = tuple[tuple[int, int], ...]
COMPUTED = "computed"
_MAX_ROWS = 2**62  # so that a place past the end of an epoch still fits int64


class Epoch(NamedTuple):
    rows_at: Callable[[Places], Positions]
    # In an order that makes its own batches: the places at which the batches of those numbers
    # start and stop.
    batches_at: Callable[[NumPyArray], tuple[NumPyArray, NumPyArray]] | None = None


@dataclasses.dataclass(eq=False)
class Order(abc.ABC):
    rows: int  # of the data

    @abc.abstractmethod
    def epoch(self, seed: int, number: int) -> Epoch: ...

    def split(self, earlier: Splits, position: int, world_size: int) -> tuple["Order", Splits]:
        """This order and its splits, if `world_size` ranks go on from `position`.

        Most orders are the same for any number of ranks.
        """
        return self, ()

    @property
    def fields(self) -> dict[str, Any]:
        """What makes this order again. A pickle stores them."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def length(self) -> int:
        """The number of places in an epoch."""
        return self.rows

    @property
    def batch_count(self) -> int | None:
        """The number of batches in an epoch, if the order makes them itself."""
        return None

    @property
    def is_random(self) -> bool:
        return False

    @property
    def gives_each_row_once(self) -> bool:
        return True

    @property
    def is_laid_out(self) -> bool:
        """Whether any number of consecutive places cost nothing to look up."""
        return False

    @property
    def shuffler(self) -> str | None:
        """What a state calls the way in which this order shuffles, if it does."""
        return COMPUTED if self.is_random else None

    @property
    def identity(self) -> dict[str, Any]:
        """What a state must agree on."""
        unused = dict.fromkeys(("lengths", "weights", "budget", "mix"))
        return {"rows": self.rows, "shuffle": self.is_random, **unused}


class Sequential(Order):
    is_laid_out = True

    def epoch(self, seed: int, number: int) -> Epoch:
        def rows_at(places: Places) -> Positions:
            is_run = isinstance(places, range) and places.step == 1
            return places if is_run else torch.from_numpy(as_vector(places))  # type: ignore[return-value]

        return Epoch(rows_at)


@dataclasses.dataclass(eq=False)
class Given(Order):
    """The rows at `positions`, in every epoch."""

    positions: Tensor
    is_laid_out = True

    @property
    def length(self) -> int:
        return len(self.positions)

    def epoch(self, seed: int = 0, number: int = 0) -> Epoch:
        def rows_at(places: Places) -> Positions:
            if isinstance(places, range):
                return self.positions[places.start : places.stop : places.step].contiguous()
            return self.positions[torch.from_numpy(places)]

        return Epoch(rows_at)


class Shuffled(Order):
    is_random = True

    def epoch(self, seed: int, number: int) -> Epoch:
        shuffle = Shuffle([0, self.rows], "rows", seed, number)
        return Epoch(lambda places: torch.from_numpy(shuffle(as_vector(places))))


@dataclasses.dataclass(eq=False)
class Weighted(Order):
    """Each place draws a number below 1, and gets the first row whose threshold is above it."""

    thresholds: NumPyArray
    weights_digest: str
    is_random, gives_each_row_once = True, False
    shuffler = None  # it draws rows, and does not shuffle them

    @classmethod
    def of(cls, weights: NumPyArray) -> "Weighted":
        thresholds = np.cumsum(weights / weights.max())
        return cls(len(weights), thresholds / thresholds[-1], digest(weights))

    @property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "weights": self.weights_digest}

    def epoch(self, seed: int, number: int) -> Epoch:
        def rows_at(places: Places) -> Positions:
            vector = as_vector(places)
            first, last = int(vector.min()), int(vector.max())
            # Unlike torch, PCG64 promises the same numbers in every release.
            stream = np.random.PCG64(epoch_seed(seed, number)).advance(first)
            bits = stream.random_raw(last + 1 - first)[vector - first] >> np.uint64(11)
            return torch.from_numpy(self.thresholds.searchsorted(bits * 2.0**-53, "right"))

        return Epoch(rows_at)


def check_epoch_size(rows: int) -> None:
    if rows > _MAX_ROWS:
        raise BadArgument(ValueError, f"an epoch has at most 2**62 rows, got {rows}.")


def drawn_seed(generator: torch.Generator | None = None) -> int:
    device = "cpu" if generator is None else generator.device
    return int(torch.randint(2**53, (), generator=generator, device=device))  # JSON keeps 53 bits


def epoch_seed(seed: int, epoch: int) -> int:
    # Hashing keeps nearby seeds from sharing epochs.
    return int.from_bytes(hashlib.sha256(f"{seed}:{epoch}".encode()).digest()[:8], "little")
