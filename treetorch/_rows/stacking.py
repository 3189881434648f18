"""Stacking what several trees have at each leaf."""

from .._arrays import kernels
from .._arrays.copying import own_entries
from .._arrays.join import join_arrays
from .._arrays.pad import Fill, fills_for, mark_padded
from .._arrays.pad_spec import PadOption
from .._tree.builds import flatten_many
from .._tree.classes import ARRAY_TYPES
from .._tree.column import Column, CopiedColumn
from .._tree.errors import Fault
from .._tree.nodes.base import RESHAPE
from .._tree.structure import Group, Structure
from .._tree.value_checks import TracedPlace, traced_places
from .guesses import refuse_unstacked_lists
from .kinds import RAGGED, WHOLE_TYPES, Classifier, check_kinds, one_constant, require_rows
from .ragged import Ragged


class Stacker(Classifier):
    """For one call of `stack` or `scan`."""

    verb = "stack"
    advice_on_shapes = "Pass pad=... to pad them."
    advice_on_constants = "To gather what varies, wrap it in tt.Column or use tt.collate."
    needs_rows = True
    _has_lists = False

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self._gathered = WHOLE_TYPES if dim == 0 else (CopiedColumn, Ragged)

    def flatten(self, trees: Group) -> tuple[list[Group], Structure]:
        return flatten_many(trees, self._are_gathered, RESHAPE)

    def stack(self, structure: Structure, groups: list[Group], pad: PadOption) -> list[object]:
        is_simple = self.dim == 0 and pad is None
        attempt = kernels.join(groups, stacks=True) if is_simple else kernels.declined(groups)
        fills, places = fills_for(pad, structure), traced_places(self.verb, structure)
        leaves = kernels.finish(structure, attempt, self._stack_leaf, groups, fills, places)
        if self.needs_rows:
            require_rows(leaves)
        if self._has_lists and attempt[1] and self.dim == 0:
            refuse_unstacked_lists(structure, groups)
        return leaves

    def _are_gathered(self, group: Group) -> bool:
        if type(group[0]) is list:
            self._has_lists = True
        return isinstance(group[0], self._gathered)

    def _stack_leaf(self, values: Group, fill: Fill | None, place: TracedPlace) -> object:
        if isinstance(values[0], ARRAY_TYPES):
            return join_arrays(
                values, self.dim, fill, stacks=True, hint=self.advice_on_shapes, place=place
            )
        if isinstance(values[0], WHOLE_TYPES):
            if self.dim != 0:
                raise Fault("per-row values have one dimension", "stack them along dim=0.")
            if check_kinds(values, self) == RAGGED:
                return own_entries(Column(values))
            return mark_padded(Column(own_entries(Column(x)) for x in values), values[0], fill)
        self.refuse(values[0])
        return one_constant(values, self.advice_on_constants)
