"""Which leaf each column becomes. That is chosen once, so that all pieces of a table agree."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._arrays.dtypes import common_dtype, fits
from .._arrays.interop import as_tensor, torch_dtype
from .._tree.builds import flatten
from .._tree.column import Column
from .._tree.errors import BadArgument, Fault, brief
from .._tree.names import listed_names, matches
from .._tree.nodes.base import ROWS
from .._tree.structure import Structure
from .entries import Style
from .fields import Arrays, Entries, Field, Fields, Matrix, errors_at
from .layouts import Gaps, Keys, Numbers, decoded_type, is_list, name_clash

# Whether the column at those keys has any of those gaps.
HasGaps = Callable[[Keys, Numbers, Gaps], bool]


class _Missing(NamedTuple):
    """What the option says of one column."""

    number: Any = None
    fills_lists: bool = False
    is_own: bool = False  # whether it names this very column, so that it must suit it

    @classmethod
    def of(cls, fill: object, is_own: bool) -> "_Missing":
        """What a fill means. A number also makes a missing list an empty one."""
        return cls() if fill is None else cls(None if type(fill) is list else fill, True, is_own)


class Options(NamedTuple):
    """The options of `from_table`, as plain data."""

    columns: list[Hashable] | None
    stack: dict[Hashable, list[Hashable]]
    missing: Any

    @classmethod
    def checked(cls, columns: object, stack: object, missing: Any) -> "Options":
        if not isinstance(stack, Mapping | None):
            raise BadArgument(
                TypeError, f"stack must map a new name to a list of columns, got {brief(stack)}."
            )
        stacks = {name: _with_repeats(names) for name, names in (stack or {}).items()}
        if not all(stacks.values()):
            raise BadArgument(ValueError, "stack needs at least one column for each name.")
        is_named = isinstance(missing, Mapping)
        for fill in missing.values() if is_named else [missing]:
            is_number = isinstance(fill, numbers.Real | np.bool_ | None)
            if not (is_number or (type(fill) is list and not fill)):
                raise BadArgument(
                    TypeError,
                    f"missing must be a number, or map names to a number or []. Got {brief(fill)}.",
                )
        chosen = None if columns is None else list(listed_names("columns", columns))
        return cls(chosen, stacks, dict(missing) if is_named else missing)

    def names_to_read(self, available: Iterable[Hashable]) -> list[Hashable]:
        """`columns` may list a matrix, or its columns, or neither."""
        counts = Counter(available)
        stacked = dict.fromkeys(name for names in self.stack.values() for name in names)
        names: dict[Hashable, None] = {}
        for name in counts if self.columns is None else self.columns:
            if name in self.stack and name in counts and name not in stacked:
                detail = "a column has the name of this matrix. Give the matrix another."
                raise Fault("a name clash", detail, [name])
            names.update(dict.fromkeys(self.stack.get(name, [name])))
        for name in (names := names | stacked):
            if name not in counts:
                raise BadArgument(ValueError, f"no column is {name!r}. There are {[*counts][:20]}.")
            if counts[name] > 1:
                raise name_clash((name,), counts[name])
        return list(names)


def _with_repeats(names: Any) -> list[Hashable]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    listed_names("stack", listed)
    return listed


class Chooser:
    """`columns` are those of a table without its structs. They need no rows."""

    def __init__(
        self,
        columns: Mapping[Keys, Any],
        options: Options,
        has_gaps: HasGaps,
        parses_json: bool = False,
    ) -> None:
        self._columns, self._has_gaps, self._parses_json = columns, has_gaps, parses_json
        self._options, self._missing = options, _missing_of(options, list(columns))

    def fields(self) -> Fields:
        columns, options = self._columns, self._options
        stacks: dict[Hashable, list[Hashable]] = {keys[0]: [] for keys in columns}
        for name, members in options.stack.items():
            for member in members:
                stacks[member].append(name)
        fields: dict[Keys, Field] = {}
        for keys in columns:
            for name in stacks[keys[0]]:  # a matrix stands where the first of its columns stood
                if (name,) not in fields:
                    fields[name,] = self._matrix(options.stack[name])
            if not stacks[keys[0]]:
                with errors_at(keys):
                    fields[keys] = self._field(keys)
        paths, structure = _as_tree(fields)
        return Fields([fields[keys] for keys in paths], paths, structure)

    def _field(self, keys: Keys) -> Field:
        column, missing = self._columns[keys], self._missing[keys]
        kind = decoded_type(getattr(column, "type", pa.null()))
        numbers = self._numbers_of(keys, kind)
        has_lists = pa.types.is_map(kind) or is_list(kind) or None in getattr(numbers, "shape", ())
        if missing.is_own and not (has_lists if missing.number is None else numbers):
            wanted = "lists" if missing.number is None else "numbers"
            raise Fault(f"missing fills {wanted}", f"the column has {kind}. Leave it out there.")
        if numbers is None:
            return Entries(keys, Style(None, missing.fills_lists, False, self._parses_json))
        fill = self._fill(keys, numbers)
        unfilled = Gaps(None in numbers.shape and not missing.fills_lists, fill is None)
        if None in numbers.shape[1:] or (any(unfilled) and self._has_gaps(keys, numbers, unfilled)):
            return Entries(keys, Style(fill, missing.fills_lists, bool(numbers.shape)), numbers)
        return Arrays(keys, numbers, fill)

    def _numbers_of(self, keys: Keys, kind: Any) -> Numbers | None:
        """A column without any value has no type. If it is filled, it gets that of the fill."""
        missing, whole = self._missing[keys], np.dtype(np.int64)
        if is_list(kind) and pa.types.is_null(kind.value_type):
            numbers = Numbers(whole, (getattr(kind, "list_size", None),))
            return None if self._has_gaps(keys, numbers, Gaps(numbers=True)) else numbers
        is_arrow = not isinstance(self._columns[keys], Column)
        if is_arrow and pa.types.is_null(kind) and missing.is_own and missing.number is not None:
            return Numbers(np.array(missing.number).dtype, ())
        return Numbers.of_type(kind)

    def _fill(self, keys: Keys, numbers: Numbers) -> Any:
        """What a missing number becomes, or None if it has to stay a gap."""
        (number, _, is_own), dtype = self._missing[keys], numbers.dtype
        is_bool = isinstance(number, bool | np.bool_)
        if number is None or (dtype.kind == "b" if is_bool else fits(number, torch_dtype(dtype))):
            return math.nan if number is None and dtype.kind == "f" else number
        if is_own or self._has_gaps(keys, numbers, Gaps(numbers=True)):
            raise Fault(
                "the fill value does not fit",
                f"{number!r} in {dtype}. Give this column its own: missing={{name: value, ...}}.",
            )
        return None

    def _matrix(self, names: list[Hashable]) -> Matrix:
        found = [self._number_column((name,)) for name in names]
        dtype = np.dtype(np.float64)
        if dtypes := {x.dtype for x in found if x is not None}:
            ones = [as_tensor(np.ones(1, dtype)) for dtype in dtypes]
            dtype = ones[0].to(common_dtype(ones)).numpy().dtype
        members, numbers = [], Numbers(dtype, ())
        for keys in [(name,) for name in names]:
            with errors_at(keys):
                fill = self._fill(keys, numbers)
                if fill is None and self._has_gaps(keys, numbers, Gaps(numbers=True)):
                    detail = f"a matrix of {dtype} cannot show it. Fill it with missing=."
                    raise Fault("a missing value", detail)
            members.append(Arrays(keys, numbers, fill))
        return Matrix(members)

    def _number_column(self, keys: Keys) -> Numbers | None:
        """The numbers of a column, or None if it has no value to tell their type."""
        kind = getattr(self._columns.get(keys), "type", None)
        numbers = None if kind is None else Numbers.of_type(kind)
        if kind != pa.null() and (numbers is None or numbers.shape):
            detail = f"the column has {kind or 'structs or objects'}. Leave it out, or encode it."
            raise Fault("stack takes one number a row", detail, keys)
        return numbers


def _as_tree(paths: Iterable[Keys]) -> tuple[list[Keys], Structure]:
    """Nested dicts with a leaf at each of the paths, and the order of those leaves."""
    tree: dict[Hashable, Any] = {}
    listed = list(paths)
    for number, (*outer, name) in enumerate(listed):
        inner = tree
        for key in outer:
            inner = inner.setdefault(key, {})
        inner[name] = number
    order, structure = flatten(tree, None, ROWS)
    return [listed[number] for number in order], structure


def _missing_of(options: Options, paths: list[Keys]) -> dict[Keys, _Missing]:
    """The name of a struct or of a matrix stands for all its columns."""
    given = options.missing
    if not isinstance(given, dict):
        return dict.fromkeys(paths, _Missing.of(given, is_own=False))
    named = {name: fill for name, fill in given.items() if name not in options.stack}
    for name in options.stack.keys() & given.keys():
        named = {**dict.fromkeys(options.stack[name], given[name]), **named}
    ordered, structure = _as_tree(paths)
    found = {}
    for keys, (_, match) in zip(ordered, matches("missing", named, structure), strict=True):
        fill, depth = (named[match.name], match.depth) if match else (None, 0)
        found[keys] = _Missing.of(fill, is_own=depth == len(keys))
    return found
