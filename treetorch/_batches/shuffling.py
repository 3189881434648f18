"""The shuffled order of an epoch, which stored states refer to."""

import hashlib

import torch
from torch import Tensor

from .._arrays.memory import check_size
from .._tree.errors import BadArgument

_SAMPLED_ROWS = 1024
# A state of version 1 has no fingerprint. This is one of the torch that such states were made with.
_VERSION_1_SAMPLE = (1000, "e557b31a69b4f0e1")


def permutation(count: int, generator: torch.Generator | None) -> Tensor:
    device = "cpu" if generator is None else generator.device
    check_size(8 * count, f"the order of {count:,} rows", "Shuffle fewer at a time.")
    return torch.randperm(count, generator=generator, device=device).cpu()


def epoch_seed(seed: int, epoch: int) -> int:
    # Hashing keeps nearby seeds from sharing epochs.
    return int.from_bytes(hashlib.sha256(f"{seed}:{epoch}".encode()).digest()[:8], "little")


def epoch_generator(seed: int, epoch: int) -> torch.Generator:
    return torch.Generator().manual_seed(epoch_seed(seed, epoch))


def shuffled(count: int, seed: int, epoch: int) -> Tensor:
    return permutation(count, epoch_generator(seed, epoch))


def fingerprint(count: int) -> str:
    """How this torch shuffles that many rows. It does not promise the same in every release."""
    sample = shuffled(count, 0, 0)[:: -(-count // _SAMPLED_ROWS)].tolist()
    return hashlib.sha256(str(sample).encode()).hexdigest()[:16]


def check_fingerprint(own: str, stored: object) -> None:
    if stored is None:
        own, stored = fingerprint(_VERSION_1_SAMPLE[0]), _VERSION_1_SAMPLE[1]
    if own != stored:
        raise BadArgument(
            ValueError,
            f"torch {torch.__version__} shuffles in another order than the state refers to. Resume "
            'with the torch that saved it, or start the epoch anew: set_epoch(state["epoch"]).',
        )
