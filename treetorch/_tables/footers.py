"""Which Parquet files there are, and what their footers say."""

import contextlib
import hashlib
import os
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from .._tree.errors import BadArgument, Fault, brief
from .choosing import Options
from .layouts import Keys, decoded_type, is_list, is_number, without_structs

_SUFFIXES = (".parquet", ".parq", ".pq")
_DIGESTED = 2**16  # bytes before the footer, which by itself may miss that rows were reordered
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_NARROW = {
    **dict.fromkeys([pa.large_string().id, pa.string_view().id], pa.string()),
    **dict.fromkeys([pa.large_binary().id, pa.binary_view().id], pa.binary()),
}

# The path of a file, and the values that the names of its folders give to columns.
Listed = tuple[str, dict[str, Any]]


def listed_files(given: Any) -> list[Listed]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise BadArgument(TypeError, f"expected files or folders, got {brief(given)}.")
    paths = [Path(os.path.abspath(name)) for name in names]
    return [x for path in paths for x in (_files_in(path) if path.is_dir() else [(str(path), {})])]


def _files_in(folder: Path) -> list[Listed]:
    """Writers keep their logs and unfinished files under names that start with a dot or a `_`."""
    found = sorted(_walk(str(folder)))
    if not found:
        raise BadArgument(ValueError, f"{str(folder)!r} has no file that ends in .parquet.")
    paths, base = [Path(path).as_posix() for path in found], folder.as_posix()
    with File(found[0], {}).errors():  # pyarrow opens the first
        fragments = ds.dataset(paths, partitioning="hive", partition_base_dir=base).get_fragments()
    values = [ds.get_partition_keys(fragment.partition_expression) for fragment in fragments]
    return list(zip(found, values, strict=True))


def _walk(folder: str) -> Iterator[str]:
    """The files in a folder. Unlike `os.walk`, it does not pass over one that it may not read."""
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        if name[0] not in "._" and os.path.isdir(path):
            yield from _walk(path)
        elif name[0] not in "._" and name.lower().endswith(_SUFFIXES):
            yield path


class File:
    """One file, as it was when it was first opened."""

    def __init__(self, path: str, constants: dict[str, Any], digest: str | None = None) -> None:
        self.path, self.constants, self.digest = path, constants, digest
        self._stamp: object = None

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError, MemoryError):
            raise
        except (OSError, pa.ArrowException) as error:
            detail = f"{self.path!r} is cut short, damaged or no Parquet file: {error}"
            raise BadArgument(ValueError, detail) from error

    def footer(self, known: Any = None) -> Any:
        """The one that is `known`, if the file has not been touched since."""
        status = os.stat(self.path)
        stamp = status.st_size, status.st_mtime_ns, status.st_ino
        if stamp == self._stamp and known is not None:
            return known
        with self.errors():
            footer = pq.read_metadata(self.path)
        if stamp != self._stamp:
            with open(self.path, "rb") as opened:
                opened.seek(max(status.st_size - footer.serialized_size - _DIGESTED, 0))
                digest = hashlib.sha256(opened.read()).hexdigest()[:16]
            if self.digest not in (None, digest):
                detail = f"{self.path!r} has changed since it was opened. Open the files anew."
                raise BadArgument(ValueError, detail)
            self.digest, self._stamp = digest, stamp
        return footer

    def open(self, footer: Any, **options: Any) -> Any:
        return pq.ParquetFile(
            self.path, metadata=footer, page_checksum_verification=True, **options
        )

    def schema(self, footer: Any) -> Any:
        with self.errors(), self.open(footer) as opened:
            schema = opened.schema_arrow
        constants = [(name, x) for name, x in self.constants.items() if name not in schema.names]
        return pa.schema([*schema, *[(name, pa.scalar(x).type) for name, x in constants]])


def chosen_types(file: File, schema: Any, options: Options) -> dict[Hashable, Any]:
    """pandas stores its row numbers with some frames and not with others, so they are left out."""
    names = [
        field.name
        for field in schema
        if options.columns is not None
        or not (_UNNAMED_INDEX.fullmatch(field.name) and pa.types.is_integer(field.type))
    ]
    try:
        return {name: schema.field(name).type for name in options.names_to_read(names)}
    except BadArgument as error:
        raise BadArgument(error.kind, f"in {file.path!r}, {error}") from None


class Types:
    """The type of each column, on which all files so far agree."""

    def __init__(self) -> None:
        self.kinds: dict[Hashable, Any] = {}
        self._told_by: dict[Hashable, File] = {}

    def add(self, file: File, kinds: dict[Hashable, Any]) -> None:
        for name in (self.kinds.keys() ^ kinds.keys()) if self.kinds else ():
            first = next(iter(self._told_by.values()))
            having, lacking = (file, first) if name in kinds else (self._told_by[name], file)
            detail = f"{having.path!r} has it, and {lacking.path!r} has not. Choose with columns=."
            raise Fault("the files differ in their columns", detail, [name])
        for name, kind in kinds.items():
            known = self.kinds.get(name, pa.null())
            if (shared := _shared_type(known, kind)) is None:
                raise Fault(
                    "the files differ in a type",
                    f"{file.path!r} has {kind}, and {self._told_by[name].path!r} has {known}. "
                    "Write them with one schema, or leave the column out with columns=.",
                    [name],
                )
            if shared != known or name not in self.kinds:
                self.kinds[name], self._told_by[name] = shared, file


def _shared_type(one: Any, other: Any) -> Any:
    """Types agree if they give the same leaves. That of a column without a value suits any."""
    if one == other or other == pa.null():
        return one
    if one == pa.null():
        return other
    one, other = (_NARROW.get(kind.id, kind) for kind in map(decoded_type, (one, other)))
    if is_list(one) and is_list(other):
        size, item = getattr(one, "list_size", -1), _shared_type(one.value_type, other.value_type)
        is_alike = item is not None and size == getattr(other, "list_size", -1)
        return pa.list_(item, size) if is_alike else None
    if pa.types.is_map(one) and pa.types.is_map(other):
        sides = (
            _shared_type(one.key_type, other.key_type),
            _shared_type(one.item_type, other.item_type),
        )
        return None if None in sides else pa.map_(*sides)
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        others = {field.name: field.type for field in other}
        if others.keys() != {field.name for field in one}:
            return None
        fields = {field.name: _shared_type(field.type, others[field.name]) for field in one}
        return None if None in fields.values() else pa.struct(fields)
    return one if one == other else None


def blank_columns(kinds: Iterable[tuple[Hashable, Any]]) -> dict[Keys, Any]:
    blanks = [((name,), pa.chunked_array([], kind)) for name, kind in kinds]
    return {keys: x for pair in blanks for keys, x in without_structs(*pair)}


def stored_columns(fields: Iterable[Any], keys: Keys = ()) -> Iterator[tuple[Keys, bool]]:
    """For each column of the file: the keys of its leaf, and whether it has one number a row."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from stored_columns(field.type, (*keys, field.name))
        else:
            kind = getattr(field.type, "storage_type", field.type)
            yield from [((*keys, field.name), is_number(decoded_type(kind)))] * _column_count(kind)


def _column_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_column_count(kind.field(n).type) for n in range(kind.num_fields)) or 1
