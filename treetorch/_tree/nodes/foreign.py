"""Classes of torch, transformers and pydantic whose state is more than their leaves."""

from collections.abc import Collection
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from ..classes import ARRAY_TYPES
from ..column import Column, CopiedColumn
from ..errors import Fault
from ..metadata import Metadata
from .base import ROWS, TREE, Children, Flat, HoldsArrays, Node, Purpose
from .containers import WrapperNode
from .fields import AttributesNode

# The mapping's own extra, the sequences in a row, the first array's shape, and the encodings.
# Last come the tokens that those describe, if a mapped function could reorder their rows.
_EncodingExtra = tuple[Any, ...]
# The fields that were set, and the names in each of the model's own dicts.
_ModelExtra = tuple[tuple[str, ...], tuple[tuple[str, ...] | None, ...]]

_TOKENS = "input_ids"


class PackedSequenceNode(Node[PackedSequence, None]):
    """Only `data` is a leaf: the rest must stay int64, and `batch_sizes` on the CPU."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=False)

    def flatten(
        self, obj: PackedSequence, purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[None]:
        if purpose != TREE:
            raise Fault(
                "a PackedSequence has no rows",
                "its time steps are interleaved. Unpack it with pad_packed_sequence first.",
            )
        static = {name: getattr(obj, name) for name in obj._fields[1:]}
        return (obj.data,), Metadata(attrs=("data",), static=static)

    def unflatten(self, metadata: Metadata[None], children: Children) -> PackedSequence:
        (data,) = children
        batch_sizes, *indices = metadata.static.values()
        if isinstance(data, torch.Tensor):
            indices = [x.to(data.device) if isinstance(x, torch.Tensor) else x for x in indices]
        return tuple.__new__(self.cls, (data, batch_sizes, *indices))


class BatchEncodingNode(Node[Collection[object], _EncodingExtra]):
    """Keeps the encodings behind `word_ids()` with their rows, or drops them."""

    def __init__(self, cls: type, static: tuple[str, ...]) -> None:
        super().__init__(cls, mutable=True)
        self.static = static
        self.mapping = WrapperNode(cls, static)

    def flatten(
        self, obj: Collection[object], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[_EncodingExtra]:
        children, metadata = self._take_apart(obj, purpose, holds_arrays)
        if metadata.extra[3] and _TOKENS in (keys := metadata.keys or ()):
            metadata.extra = (*metadata.extra, children[keys.index(_TOKENS)])
        return children, metadata

    def flatten_to_convert(
        self, obj: Collection[object], holds_arrays: HoldsArrays
    ) -> Flat[_EncodingExtra]:
        return self._take_apart(obj, TREE, holds_arrays)

    def _take_apart(
        self, obj: Collection[object], purpose: Purpose, holds_arrays: HoldsArrays
    ) -> Flat[_EncodingExtra]:
        attributes = self.mapping.attributes.read(obj)
        stored = attributes.pop("_encodings", None)
        encodings = stored if isinstance(stored, (list, tuple)) else None
        sequence_count = attributes.pop("_n_sequences", None)
        children, inner = self.mapping.flatten_attributes(obj, attributes, purpose, holds_arrays)
        attrs, shape = inner.attrs, _first_shape(children)
        if purpose == ROWS and shape:
            is_per_row = encodings is not None and len(shape) > 1 and len(encodings) == shape[0]
            column = CopiedColumn(encodings or ()) if is_per_row else Column([None] * shape[0])
            children, attrs = [*children, column], (*attrs, "_encodings")
        extra = (inner.extra, sequence_count, shape, encodings if purpose == TREE else None)
        return children, Metadata(inner.keys, attrs, inner.static, inner.order, extra)

    def unflatten(
        self, metadata: Metadata[_EncodingExtra], children: Children
    ) -> Collection[object]:
        extra, sequence_count, shape, encodings, *tokens = metadata.extra
        inner = Metadata(metadata.keys, metadata.attrs, metadata.static, metadata.order, extra)
        obj = self.mapping.unflatten(inner, children)
        if "_encodings" in metadata.attrs:
            encodings = children[-1] if isinstance(children[-1], list) else [children[-1]]
        elif _first_shape(children) != shape or (
            tokens and not _are_unmoved(tokens[0], children[(metadata.keys or ()).index(_TOKENS)])
        ):
            encodings = None
        kept = list(encodings) if encodings and all(x is not None for x in encodings) else None
        self.mapping.attributes.write(obj, {"_encodings": kept, "_n_sequences": sequence_count})
        return obj


def _are_unmoved(before: Any, after: Any) -> bool:
    """A mapped function that changes the tokens may have put the rows in another order."""
    if before is after or any(getattr(x, "is_meta", False) for x in (before, after)):
        return True
    if is_dynamo_compiling():
        return False
    old, new = (x.tolist() if isinstance(x, ARRAY_TYPES) else x for x in (before, after))
    return bool(old == new)


def _first_shape(children: Children) -> tuple[int, ...] | None:
    arrays = [child for child in children if isinstance(child, ARRAY_TYPES)]
    return tuple(arrays[0].shape) if arrays else None


class PydanticNode(AttributesNode[Any, _ModelExtra]):
    """A model's extra and private attributes live in dicts of their own."""

    def __init__(self, cls: Any, static: tuple[str, ...]) -> None:
        frozen = cls.model_config.get("frozen", False)
        super().__init__(cls, tuple(cls.model_fields), static, mutable=not frozen)
        # A RootModel replaces both slots by None.
        stores = ("__pydantic_extra__", "__pydantic_private__")
        self.stores = tuple(name for name in stores if getattr(cls, name) is not None)

    def flatten(self, obj: Any, purpose: Purpose, holds_arrays: HoldsArrays) -> Flat[_ModelExtra]:
        attributes = dict(obj.__dict__)
        contents = []
        for store in self.stores:
            values = getattr(obj, store)
            attributes.update(values or {})
            contents.append(None if values is None else tuple(values))
        extra = (tuple(obj.model_fields_set), tuple(contents))
        return self.flatten_attributes(attributes, extra, purpose, holds_arrays)

    def is_child(
        self, name: str, value: object, purpose: Purpose, holds_arrays: HoldsArrays
    ) -> bool:
        is_extra_field = not name.startswith("_") and name not in self.static
        return is_extra_field or super().is_child(name, value, purpose, holds_arrays)

    def unflatten(self, metadata: Metadata[_ModelExtra], children: Children) -> object:
        fields_set, contents = metadata.extra
        attributes = self.attributes_of(metadata, children)
        for store, names in zip(self.stores, contents, strict=True):
            attributes[store] = None if names is None else {n: attributes.pop(n) for n in names}
        attributes["__pydantic_fields_set__"] = set(fields_set)
        obj = object.__new__(self.cls)
        self.attributes.write(obj, attributes)
        return obj
