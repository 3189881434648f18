"""The sign that a field which was not rounded up runs beside one that was."""

from typing import Any

from .._arrays.pad import PadOption, fills_for
from .._arrays.pad_samples import Padded, Padding
from .._tree.ambiguity import warn_of_guess
from .._tree.structure import Structure, leaf_paths


def note_unrounded(structure: Structure, leaves: list[Any], pad: PadOption, call: Padding) -> None:
    padded = {place: leaf for place, leaf in enumerate(leaves) if type(leaf) is Padded}
    for place, leaf in padded.items():
        length = leaf.batch.shape[1]
        if not length % call.multiple or not any(_grew_from(length, x) for x in padded.values()):
            continue
        fill = fills_for(pad, structure)[place]
        if fill is not None and fill.declared is None:
            side = ', side="left"' * (call.side == "left")
            warn_of_guess(
                "a first dimension as long as a sequence that is padded",
                leaf_paths(structure)[place],
                "it is not rounded up, since it does not differ in this batch. In pad={...}, give "
                f"it tt.Pad({fill.value!r}, multiple_of={call.multiple}{side}) if it runs beside "
                "that sequence, or None if its shape is fixed.",
            )


def _grew_from(length: int, sibling: Padded) -> bool:
    if sibling.batch.shape[1] <= length:
        return False
    return bool((sibling.lengths().reshape(len(sibling.batch), -1)[:, 0] == length).all())
