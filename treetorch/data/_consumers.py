"""What draws from a `BatchSampler` or a `TreeDataset`. None says so, but it matters to both."""

import itertools
import sys
import traceback
import weakref
from typing import Any

from .._tree.torch_private import has_batches_under_way, has_reached_its_end, read_ahead_of

_MAX_WRAPPERS = 3  # frames between a DataLoader's iterator and the sampler


class Workers:
    """The workers of one iterator of a `DataLoader`."""

    def __init__(self, iterator: object, is_direct: bool) -> None:
        lead, self.keep_order = read_ahead_of(iterator)
        # The batches that are drawn before the loop gets its first. It is 0 if that is not known.
        self.lead = (lead or 0) if is_direct else 0
        self.have_own_state = hasattr(iterator, "state_dict")
        self.empty_epoch: int | None = None  # one that they resumed after its last batch
        self._iterator = weakref.ref(iterator)

    @property
    def are_ahead(self) -> bool:
        return has_batches_under_way(self._iterator())

    @property
    def await_the_loop(self) -> bool:
        """Whether the loop is known not to have reached their end yet."""
        return has_reached_its_end(self._iterator()) is False


def workers_of_caller() -> Workers | None:
    """The workers of the `DataLoader` that is calling `iter` on a sampler, if there are any.

    Only the frames can tell. A sampler gets the very same calls from a loop that has finished,
    with 2 batches drawn ahead, as from one that stopped a batch early, with 3 drawn ahead.
    """
    frames = itertools.islice(traceback.walk_stack(sys._getframe(2)), 1 + _MAX_WRAPPERS)
    for depth, (frame, _) in enumerate(frames):
        # The locals of any other function are the user's, and reading them would keep them alive.
        is_torchs = frame.f_globals.get("__name__", "").startswith(("torch.", "torchdata."))
        if is_torchs and read_ahead_of(iterator := frame.f_locals.get("self"))[0] != 0:
            return Workers(iterator, is_direct=depth == 0)
    return None


def accelerate_loader_over(sampler: object) -> Any:
    """The loader of Accelerate that is being iterated, if its batches come from `sampler`."""
    module = sys.modules.get("accelerate.state")
    loader = inner = module and module.GradientState().active_dataloader
    while inner is not None and inner is not sampler:
        inner = getattr(inner, "batch_sampler", None)
    # With `batch_size=None`, a `DataLoader` takes it as its `sampler`.
    plain = getattr(loader, "sampler", None)
    found = (inner, plain, getattr(plain, "batch_sampler", None))
    return loader if any(one is sampler for one in found) else None


class UnlessPassedOn:
    """Hides a method from a wrapper that passes on attributes, and has its own `__getitem__`."""

    def __init__(self, method: Any) -> None:
        self.method = method

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if sys._getframe(1).f_code.co_name in ("__getattr__", "__getattribute__"):
            raise AttributeError(self.method.__name__)
        return self.method.__get__(instance, owner)
