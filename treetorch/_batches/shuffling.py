"""The shuffled order of an epoch, which stored states refer to."""

import hashlib

import torch
from torch import Tensor

from .._tree.errors import BadArgument
from .batches import permutation

_SAMPLED_ROWS = 1024
# A state of version 1 has no fingerprint. This is one of the torch that such states were made with.
_VERSION_1_SAMPLE = (1000, "e557b31a69b4f0e1")


def shuffled(count: int, seed: int, epoch: int) -> Tensor:
    # Hashing keeps nearby seeds from sharing epochs.
    digest = hashlib.sha256(f"{seed}:{epoch}".encode()).digest()
    return permutation(count, torch.Generator().manual_seed(int.from_bytes(digest[:8], "little")))


def fingerprint(count: int) -> str:
    """How this torch shuffles that many rows. It does not promise the same in every release."""
    sample = shuffled(count, 0, 0)[:: -(-count // _SAMPLED_ROWS)].tolist()
    return hashlib.sha256(str(sample).encode()).hexdigest()[:16]


def check_fingerprint(count: int, stored: object) -> None:
    count, stored = _VERSION_1_SAMPLE if stored is None else (count, stored)
    if fingerprint(count) != stored:
        raise BadArgument(
            ValueError,
            f"torch {torch.__version__} shuffles in another order than the state refers to. Resume "
            'with the torch that saved it, or start the epoch anew: set_epoch(state["epoch"]).',
        )
