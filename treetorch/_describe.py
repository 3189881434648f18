"""`describe`."""

import math

from torch import Tensor

from ._arrays.lazy import Lazy
from ._rows.kinds import Classifier
from ._rows.ragged import Ragged
from ._tree.builds import flatten
from ._tree.classes import ARRAY_TYPES, Array
from ._tree.errors import brief, verb
from ._tree.paths import Path, printable
from ._tree.structure import node_paths


@verb
def describe(tree: object) -> str:
    """An indented outline of `tree`: each array's dtype, shape, device and bytes, and a total.

    Examples:
        >>> print(tt.describe({"obs": {"rgb": torch.zeros(4, 3, 8, 8)}, "name": list("abcd")}))
        dict
          ['name']   list of 4
          ['obs']    dict
            ['rgb']  float32[4, 3, 8, 8]  cpu  3.0 KiB
        total: 1 array, 3.0 KiB
    """
    classifier = Classifier()
    leaves, structure = flatten(tree, classifier.is_column)
    remaining = iter(leaves)
    lines = []
    for path, cls, static in node_paths(structure):
        if cls is None:
            text = _describe_leaf(next(remaining), classifier)
        else:
            text = "None" if cls is type(None) else printable(cls.__name__)
            shown = [
                f"{printable(name)}: {brief(value)}"
                for name, value in static.items()
                if value is not None and not name.startswith("_")
            ]
            text += f" ({', '.join(shown)})" if shown else ""
        lines.append(("  " * len(path) + str(Path(path[-1:])), text))
    width = max(len(label) for label, _ in lines)
    outline = [f"{label:<{width}}  {text}" if label else text for label, text in lines]
    return "\n".join([*outline, _total(flatten(leaves)[0], classifier)])


def _total(leaves: list[object], classifier: Classifier) -> str:
    arrays = {id(x): x for x in leaves if isinstance(x, ARRAY_TYPES)}.values()
    size = _readable(sum(map(_nbytes, arrays)))
    hiding = {printable(type(x).__name__) for x in leaves if classifier.are_in(x)}
    rest = f", not counting those hidden in {', '.join(sorted(hiding))}" if hiding else ""
    return f"total: {len(arrays)} array{'s' * (len(arrays) != 1)}, {size}{rest}"


def dtype_and_shape(array: Array) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}"


def _describe_leaf(leaf: object, classifier: Classifier) -> str:
    if isinstance(leaf, Ragged):
        return f"Ragged of {len(leaf)}: {_describe_leaf(leaf.values, classifier)}"
    if isinstance(leaf, ARRAY_TYPES):
        place = leaf.device if isinstance(leaf, Tensor) else "numpy"
        return f"{dtype_and_shape(leaf)}  {place}  {_readable(_nbytes(leaf))}"
    name = printable(type(leaf).__name__)
    if isinstance(leaf, list | Lazy):
        return f"{name} of {len(leaf)}"
    if classifier.are_in(leaf):
        return f"{name}, which hides arrays. {printable(classifier.advice(leaf))}"
    return brief(leaf)


def _nbytes(array: Array) -> int:
    if isinstance(array, Tensor) and array.is_sparse:
        array = array.coalesce()
        return int(array.values().nbytes + array.indices().nbytes)
    return int((array.numel() if isinstance(array, Tensor) else array.size) * array.itemsize)


def _readable(nbytes: int) -> str:
    if nbytes < 1024:
        return f"{nbytes} B"
    power = min(int(math.log2(nbytes)) // 10, 4)
    return f"{nbytes / 1024**power:.1f} {' KMGT'[power]}iB"
