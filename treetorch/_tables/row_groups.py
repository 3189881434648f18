"""Decoding the row groups of Parquet files, which pyarrow does, into leaves."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._arrays.indexing import digest
from .._rows.kinds import require_rows
from .._rows.rows import Rows
from .._tree.column import Column
from .._tree.errors import Fault
from .._views.decoded import DecodedRows, Store
from .._views.view import Recipe
from .choosing import Chooser, Options
from .footers import File, Listed, Types, blank_columns, chosen_types, stored_columns
from .layouts import Gaps, Keys, Numbers, contains, without_structs

# A row group over this size is decoded in parts. Orders and packs refer to them, so it must stay.
_LARGE_GROUP = 2**25
_READ_AT_ONCE = 2**20  # bytes of each column of such a group
_COLUMNS_OF_FOOTERS = 2**15  # that are kept, in all their row groups. Each takes about a kilobyte.


def rows_of_files(
    files: list[Listed], options: list[Any], buffer: int, digests: list[str] | None = None
) -> Rows:
    """A pickle has the `digests` that the files must still have."""
    known = digests or [None] * len(files)  # type: ignore[list-item]
    opened = [File(*listed, own) for listed, own in zip(files, known, strict=True)]
    store = _RowGroups(opened, Options(*options), buffer)
    digests = [own for _, own in store.files]
    stored = {"files": files, "options": options, "buffer": buffer, "digests": digests}
    terms = {"files": digest(np.array(digests, "S")), "shuffle_buffer": buffer}
    recipe = Recipe("Parquet", [], stored, terms)
    groups = np.cumsum([block.part == 0 for block in store.blocks], dtype=np.int64)
    return DecodedRows.of_store(recipe, store, groups, store.examples, store.fields.structure)


class _Block(NamedTuple):
    file: File
    group: int
    part: int
    step: int  # the rows of each part but the last, or 0 if the group is decoded whole
    rows: int


class _RowGroups(Store):
    def __init__(self, files: list[File], options: Options, buffer: int) -> None:
        self.blocks: list[_Block] = []
        self._doubts: dict[Keys, list[int]] = defaultdict(list)  # the blocks that may have gaps
        self._with_gaps: set[Keys] = set()
        self._streams: dict[tuple[Hashable, ...], tuple[_Block, Iterator[Any]]] = {}
        self._footers: dict[File, Any] = {}
        types = Types()
        for file in files:
            footer = self._footer_of(file)
            # An empty file has no say in the columns. Some writers leave the total of its rows 0.
            if any(footer.row_group(n).num_rows for n in range(footer.num_row_groups)):
                self._add(file, footer, types, options, buffer)
        if not self.blocks:
            types.add(file, chosen_types(file, file.schema(footer), options))
        self._kinds = types.kinds
        blanks = blank_columns(types.kinds.items())
        require_rows([Column()] * len(blanks))
        self.fields = Chooser(blanks, options, self._has_gaps).fields()
        self.examples = [field.example(blanks) for field in self.fields.fields]
        folder = os.path.commonpath([os.path.dirname(file.path) for file in files])
        self.files = [(os.path.relpath(file.path, folder), str(file.digest)) for file in files]
        counts = np.array([block.rows for block in self.blocks], np.int64)
        super().__init__(counts, buffer, Rows(self.fields.read(blanks), self.fields.structure, 0))

    def _footer_of(self, file: File) -> Any:
        """The latest are kept, since to read one may take as long as to decode a row group."""
        footers = self._footers
        footers[file] = footer = file.footer(footers.pop(file, None))
        size = max(footer.num_row_groups * footer.num_columns, 64)
        while len(footers) > max(_COLUMNS_OF_FOOTERS // size, 1):
            del footers[next(iter(footers))]
        return footer

    def _add(self, file: File, footer: Any, types: Types, options: Options, buffer: int) -> None:
        schema = file.schema(footer)
        types.add(file, kinds := chosen_types(file, schema, options))
        # Only of numbers does it matter whether they have gaps, and a float has NaN for them.
        stored = list(stored_columns(schema))[: footer.num_columns]
        blanks = blank_columns(kinds.items())
        watched = [
            (number, keys, is_flat)
            for number, (keys, is_flat) in enumerate(stored)
            if keys in blanks and _may_lack(blanks[keys].type)
        ]
        self._with_gaps.update((name,) for name, value in file.constants.items() if value is None)
        for number in range(footer.num_row_groups):
            group, first = footer.row_group(number), len(self.blocks)
            self.blocks += _blocks_of(file, number, group, buffer)
            for column, keys, is_flat in watched if group.num_rows else ():
                statistics = group.column(column).statistics
                is_counted = statistics is not None and statistics.has_null_count
                if is_counted and statistics.null_count and is_flat:
                    self._with_gaps.add(keys)
                elif statistics.null_count if is_counted else _is_optional(footer, column):
                    self._doubts[keys] += range(first, len(self.blocks))

    def _has_gaps(self, keys: Keys, numbers: Numbers, which: Gaps) -> bool:
        """Statistics may be absent, and count an empty list as a gap. Then the column is read."""
        if keys in self._with_gaps:
            return which.numbers
        # A file in which a struct has no value at all has one column for it.
        blocks = (n for depth in range(len(keys)) for n in self._doubts[keys[: depth + 1]])
        columns = (self._columns(self.blocks[n], keys[:1])[keys] for n in blocks)
        return any(numbers.gaps_in(column).among(which) for column in columns)

    def decode(self, block: int, places: Iterable[int] | None = None) -> list[Any]:
        places = range(len(self.fields.fields)) if places is None else list(places)
        names = dict.fromkeys(keys[0] for n in places for keys in self.fields.fields[n].sources)
        try:
            return self.fields.read(self._columns(self.blocks[block], tuple(names)), places)
        except Fault as fault:
            fault.problem += f" in {self.blocks[block].file.path!r}"
            raise

    def _columns(self, block: _Block, names: tuple[Hashable, ...]) -> dict[Keys, Any]:
        file, columns = block.file, dict[Keys, Any]()
        footer = self._footer_of(file)
        with file.errors():
            if block.step:
                table = self._next_part(block, footer, names)
            else:
                with file.open(footer) as opened:
                    table = opened.read_row_group(block.group, names)
        for name in names:
            if name in table.schema.names:
                column = table.column(name)
            else:
                column = pa.chunked_array([pa.repeat(file.constants[name], block.rows)])  # type: ignore[index]
            if column.type != self._kinds[name] and contains(column.type, pa.types.is_null):
                column = column.cast(self._kinds[name])
            columns.update(without_structs((name,), column))
        return columns

    def _next_part(self, block: _Block, footer: Any, names: tuple[Hashable, ...]) -> Any:
        """The group stays open for the part after it. To go back, it is read from its start."""
        last, parts = self._streams.pop(names, (None, None))
        if parts is None or last is None or last[:2] != block[:2] or last.part >= block.part:
            last, parts = block._replace(part=-1), _parts_of(block, footer, names)
        for _ in range(block.part - last.part - 1):
            next(parts)
        table = next(parts)
        if (block.part + 1) * block.step < footer.row_group(block.group).num_rows:
            self._streams[names] = block, parts
        return table


def _blocks_of(file: File, number: int, group: Any, buffer: int) -> list[_Block]:
    rows = group.num_rows
    parts = min(-(-rows // buffer), -(-group.total_byte_size // _LARGE_GROUP))
    if parts < 2:
        return [_Block(file, number, 0, 0, rows)] if rows else []
    step = -(-rows // parts)
    starts = enumerate(range(0, rows, step))
    return [_Block(file, number, part, step, min(step, rows - start)) for part, start in starts]


def _parts_of(block: _Block, footer: Any, names: tuple[Hashable, ...]) -> Iterator[Any]:
    """pyarrow gives shorter batches than it is asked for where text would not fit in one."""
    with block.file.open(footer, buffer_size=_READ_AT_ONCE, pre_buffer=False) as opened:
        batches: list[Any] = []
        for batch in opened.iter_batches(block.step, [block.group], names):
            batches.append(batch)
            del batch
            if sum(map(len, batches)) >= block.step:
                yield _cut_off(batches, block.step)
        if batches:
            yield pa.Table.from_batches(batches)


def _cut_off(batches: list[Any], rows: int) -> Any:
    table = pa.Table.from_batches(batches)
    batches[:] = table.slice(rows).to_batches() if len(table) > rows else []
    return table.slice(0, rows)


def _may_lack(kind: Any) -> bool:
    numbers = Numbers.of_type(kind)
    if numbers is None:
        return contains(kind, pa.types.is_null)
    return numbers.dtype.kind != "f" or None in numbers.shape


def _is_optional(footer: Any, column: int) -> bool:
    """Each list takes a level for being empty. Any other level is for a gap."""
    stored = footer.schema.column(column)
    return bool(stored.max_definition_level > stored.max_repetition_level)
