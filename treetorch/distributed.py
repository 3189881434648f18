"""Collectives over trees, on `torch.distributed`.

If the ranks' trees do not agree, every rank raises. The results carry no gradient.
"""

from ._distributed.all_gather import all_gather
from ._distributed.all_reduce import all_reduce

__all__ = ["all_gather", "all_reduce"]
