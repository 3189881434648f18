"""Which of how many ranks a loader serves."""

from typing import NamedTuple

import torch.distributed as dist

from .._arguments import integer
from .._distributed.collectives import has_process_group
from .._tree.errors import BadArgument
from .._tree.torch_private import mesh_dimensions

_DATA_PARALLEL = ("data_parallel", "dp")
_MODEL_PARALLEL = ("tensor_parallel", "tp", "context_parallel", "cp", "pipeline_parallel", "pp")


class Ranks(NamedTuple):
    rank: int
    world_size: int


ALONE = Ranks(0, 1)


def group_ranks() -> Ranks | None:
    return Ranks(dist.get_rank(), dist.get_world_size()) if has_process_group() else None


def given_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    """The rank and world size that the arguments give, or None if they leave them to the group."""
    group = group_ranks()
    if world_size is not None:
        world_size = integer("world_size", world_size, 1)
    if rank is None:
        if world_size == 1:
            return ALONE
        if world_size is None or (group and world_size == group.world_size):
            return None
        if group is None:
            raise BadArgument(ValueError, "without a process group, pass rank too, or neither.")
        if world_size > group.world_size:
            raise BadArgument(
                ValueError,
                f"world_size={world_size} is more than the process group's {group.world_size}, so "
                "some rows would go to no rank. Pass rank too, or neither.",
            )
        rank = group.rank
    ranks = Ranks(integer("rank", rank, 0), world_size or (group or ALONE).world_size)
    if ranks.rank >= ranks.world_size:
        raise BadArgument(ValueError, f"rank {rank} must be below world_size {ranks.world_size}.")
    return ranks


def refuse_shared_models() -> None:
    """Ranks that each hold a part of one model need the same rows."""
    for name, size in mesh_dimensions():
        # A dimension that spans all ranks leaves no trace, but one of size 1 beside it does.
        if name in (_DATA_PARALLEL if size == 1 else _MODEL_PARALLEL):
            raise BadArgument(
                ValueError,
                f"a device mesh has {name}={size}, so ranks may share one model, and would get "
                "different rows. Pass rank= and world_size= of its data-parallel dimension: "
                "rank=mesh.get_local_rank(name), world_size=mesh[name].size().",
            )
