"""Checking that the ranks which share an epoch's rows all run the same pass.

A collective would pair with one of the user's, so they talk through the process group's store. Each
pass has a *page* there, named after all that decides its batches, and each rank signs the page of
its pass. They agree when all have signed one page. A rank that finds rank 0 on a page which it has
never signed itself writes its own terms there, and whoever reads those raises.
"""

import collections
import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from .._distributed.collectives import has_process_group
from .._tree.errors import BadArgument
from .._tree.torch_private import group_store
from .shares import Share

_SECONDS_IN_SILENCE = 10
# The others may be waiting in a collective. This error should come before their timeout does.
_PART_OF_THE_TIMEOUT = 0.9
_REMEDIES = (
    "The ranks share out its rows, so each must run it, with the same data, options and seed. For "
    "data of a rank's own, or a pass that only some ranks run, pass world_size=1. To share without "
    "this check, pass rank and world_size."
)


@dataclasses.dataclass
class _Ledger:
    """What this rank has done in one process group. Like passes are told apart by counting."""

    signed: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    finished: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    failures: int = 0  # after one, the ranks start on clean pages
    is_inherited: bool = False


_ledgers: weakref.WeakKeyDictionary[object, _Ledger] = weakref.WeakKeyDictionary()


def _leave_the_store_to_the_parent() -> None:
    """A forked worker has its parent's connection, and two cannot talk through one."""
    if has_process_group():
        _ledgers[dist.group.WORLD] = _Ledger(is_inherited=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_store_to_the_parent)


def can_agree() -> bool:
    if not has_process_group() or dist.get_world_size() == 1:
        return False
    if dist.get_backend() in ("fake", "mpi"):  # they have no store that works
        return False
    return not _ledgers.setdefault(dist.group.WORLD, _Ledger()).is_inherited


class Agreement:
    """This rank's part in checking one pass.

    A look is not signed, so one rank may take it alone.
    """

    def __init__(self, share: Share, data: str | None) -> None:
        self._ledger, self._store = _ledgers[dist.group.WORLD], group_store(dist.group.WORLD)
        self._rank, self._world_size = share.ranks
        self._terms = {**share.order.identity, **share.batching._asdict(), **share.choice}
        self._terms["data"] = data
        self._name = hashlib.sha256(json.dumps(self._terms).encode()).hexdigest()[:32]
        self._folder = f"treetorch/{self._ledger.failures}"
        self._page = (self._name, self._ledger.finished[self._name] + 1)
        self._missing = set(range(self._world_size))
        self._is_signed = self._is_posted = self._is_finished = False
        self._objected_to: set[tuple[str, int]] = set()
        if share.steps < 2:  # no second batch will show that it is more than a look
            with self._store_may_be_gone():
                self._sign()

    @property
    def is_settled(self) -> bool:
        return not self._missing

    def compare(self) -> None:
        """Raise if another rank is known to differ. It does not wait for any."""
        if self.is_settled:
            return
        with self._store_may_be_gone():
            self._sign()
            # Passes on other threads may begin in another order on each rank.
            is_in_order = threading.current_thread() is threading.main_thread()
            if is_in_order and self._rank == 0 and not self._is_posted:
                self._store.set(f"{self._folder}/latest", json.dumps(self._page))
                self._is_posted = True
            # This is read before the page: by then rank 0 has signed each pass before its latest.
            latest = self._latest_of_rank_0() if is_in_order and self._rank else None
            self._read_own_page()
            if latest and 0 in self._missing and not self._has_signed(*latest):
                self._object_to(latest)

    def wait(self) -> None:
        """Wait until all ranks have begun the pass, for nearly as long as a collective would."""
        start, has_told = time.monotonic(), False
        self.compare()
        while not self.is_settled:
            waited, ranks = time.monotonic() - start, sorted(self._missing)
            if waited > _PART_OF_THE_TIMEOUT * self._store.timeout.total_seconds():
                raise BadArgument(
                    ValueError,
                    f"ranks {ranks} have not begun this pass in {waited:.0f} s, nearly the "
                    f"process group's timeout. {_REMEDIES}",
                )
            if waited > _SECONDS_IN_SILENCE and not has_told:
                message = "treetorch: rank %s waits for ranks %s to begin a pass of its loader. %s"
                logging.getLogger("treetorch").warning(message, self._rank, ranks, _REMEDIES)
                has_told = True
            time.sleep(min(0.001 + waited / 10, 0.5))
            self.compare()
        if not self._is_finished:
            self._ledger.finished[self._name] += 1
            self._is_finished = True

    @contextlib.contextmanager
    def _store_may_be_gone(self) -> Iterator[None]:
        """The rank that serves it may have finished its work, and left."""
        try:
            yield
        except RuntimeError:
            self._missing.clear()

    def _sign(self) -> None:
        if not self._is_signed:
            self._ledger.signed[self._name] += 1
            self._write((self._name, self._ledger.signed[self._name]), {"signed": self._rank})
            self._is_signed = True

    def _has_signed(self, name: str, number: int) -> bool:
        return self._ledger.signed[name] >= number

    def _latest_of_rank_0(self) -> tuple[str, int] | None:
        key = f"{self._folder}/latest"
        return tuple(json.loads(self._store.get(key))) if self._store.check([key]) else None

    def _read_own_page(self) -> None:
        lines = self._read(self._page)
        self._missing -= {line["signed"] for line in lines if "signed" in line}
        for line in lines:
            if line.get("objects") in self._missing and not self._has_signed(*line["page"]):
                problem = self._difference(line["objects"], line["terms"])
                self._write(self._page, {"problem": problem})
                raise self._failure(problem)

    def _object_to(self, page: tuple[str, int]) -> None:
        """Write this rank's terms on a page that it has not signed.

        The ranks on that page judge them, since it may be left from an earlier run.
        """
        if page not in self._objected_to:
            self._write(page, {"objects": self._rank, "page": self._page, "terms": self._terms})
            self._objected_to.add(page)
        for line in self._read(page):
            if "problem" in line:
                raise self._failure(line["problem"])

    def _difference(self, rank: int, terms: dict[str, Any]) -> str:
        differences = [
            "other data" if name == "data" else f"{name}={terms.get(name)} against {own}"
            for name, own in self._terms.items()
            if terms.get(name) != own
        ]
        found = ", ".join(differences) or "a like pass, but another one"
        return f"rank {rank} does not run the pass that rank {self._rank} does: it has {found}."

    def _failure(self, problem: str) -> BadArgument:
        _ledgers[dist.group.WORLD] = _Ledger(failures=self._ledger.failures + 1)
        return BadArgument(ValueError, f"{problem} {_REMEDIES}")

    def _write(self, page: tuple[str, int], line: dict[str, object]) -> None:
        self._store.append(f"{self._folder}/{page[0]}/{page[1]}", json.dumps(line) + "\n")

    def _read(self, page: tuple[str, int]) -> list[dict[str, Any]]:
        text = self._store.get(f"{self._folder}/{page[0]}/{page[1]}")
        return list(map(json.loads, text.splitlines()))
