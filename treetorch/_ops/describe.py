"""`describe`."""

import math
from typing import Any

from torch import Tensor

from .._engine.classes import ARRAY_TYPES
from .._engine.errors import brief, reports_paths
from .._engine.flatten import flatten
from .._engine.paths import Path
from .._engine.treedef import node_paths
from .leaves import is_column


@reports_paths
def describe(tree: Any) -> str:
    """An indented outline of `tree`: each array's dtype, shape, device and bytes, and a total.

    Examples:
        >>> print(tt.describe({"obs": {"rgb": torch.zeros(4, 3, 8, 8)}, "name": list("abcd")}))
        dict
          ['name']   list of 4
          ['obs']    dict
            ['rgb']  float32[4, 3, 8, 8]  cpu  3.0 KiB
        total: 1 array, 3.0 KiB
    """
    leaves, treedef = flatten(tree, is_column)
    remaining = iter(leaves)
    lines = []
    for path, cls, static in node_paths(treedef):
        if cls is None:
            text = _describe_leaf(next(remaining))
        else:
            text = "None" if cls is type(None) else cls.__name__
            shown = [f"{n}: {brief(v)}" for n, v in static.items() if v is not None and n[0] != "_"]
            text += f" ({', '.join(shown)})" if shown else ""
        lines.append(("  " * len(path) + str(Path(path[-1:])), text))
    width = max(len(label) for label, _ in lines)
    outline = [f"{label:<{width}}  {text}" if label else text for label, text in lines]
    arrays = {id(x): x for x in flatten(leaves)[0] if isinstance(x, ARRAY_TYPES)}.values()
    total = _readable(sum(map(_nbytes, arrays)))
    return "\n".join([*outline, f"total: {len(arrays)} array{'s' * (len(arrays) != 1)}, {total}"])


def dtype_and_shape(array: Any) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}"


def _describe_leaf(leaf: Any) -> str:
    if isinstance(leaf, ARRAY_TYPES):
        place = leaf.device if isinstance(leaf, Tensor) else "numpy"
        return f"{dtype_and_shape(leaf)}  {place}  {_readable(_nbytes(leaf))}"
    if isinstance(leaf, list):
        return f"{type(leaf).__name__} of {len(leaf)}"
    return brief(leaf)


def _nbytes(array: Any) -> int:
    if isinstance(array, Tensor) and array.is_sparse:
        array = array.coalesce()
        return int(array.values().nbytes + array.indices().nbytes)
    return int((array.numel() if isinstance(array, Tensor) else array.size) * array.itemsize)


def _readable(nbytes: int) -> str:
    if nbytes < 1024:
        return f"{nbytes} B"
    power = min(int(math.log2(nbytes)) // 10, 4)
    return f"{nbytes / 1024**power:.1f} {' KMGT'[power]}iB"
