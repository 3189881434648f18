"""Classes of torch, transformers and pydantic whose state is more than their leaves."""

from collections.abc import Sequence
from typing import Any

import torch

from ..attributes import read_attributes, write_attributes
from ..classes import ARRAY_TYPES
from ..column import Column, CopiedColumn
from ..errors import Fault
from ..metadata import Metadata
from .base import ROWS, TREE, Flat, Node
from .containers import WrapperNode
from .records import RecordNode


class PackedSequenceNode(Node):
    """Only `data` is a leaf: the rest must stay int64, and `batch_sizes` on the CPU."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls, mutable=False)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        if view != TREE:
            raise Fault(
                "a PackedSequence has no rows",
                "its time steps are interleaved. Unpack it with pad_packed_sequence first.",
            )
        static = {name: getattr(obj, name) for name in obj._fields[1:]}
        return (obj.data,), Metadata(attrs=("data",), static=static)

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        (data,) = children
        batch_sizes, *indices = metadata.static.values()
        if isinstance(data, torch.Tensor):
            indices = [None if index is None else index.to(data.device) for index in indices]
        return tuple.__new__(self.cls, (data, batch_sizes, *indices))


class BatchEncodingNode(WrapperNode):
    """Keeps the encodings behind `word_ids()` with their rows, or drops them."""

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        attributes = read_attributes(obj)
        encodings = attributes.pop("_encodings", None)
        sequence_count = attributes.pop("_n_sequences", None)
        children, metadata = self.split(obj, attributes, view)
        shape = _first_shape(children)
        if view == ROWS and shape:
            is_per_row = encodings is not None and len(shape) > 1 and len(encodings) == shape[0]
            column = CopiedColumn(encodings) if is_per_row else Column([None] * shape[0])
            children = [*children, column]
            metadata.attrs = (*metadata.attrs, "_encodings")
        metadata.extra = (
            metadata.extra,
            sequence_count,
            shape,
            encodings if view == TREE else None,
        )
        return children, metadata

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        extra, sequence_count, shape, encodings = metadata.extra
        own = Metadata(metadata.keys, metadata.attrs, metadata.static, metadata.order, extra)
        obj = super().unflatten(own, children)
        if "_encodings" in metadata.attrs:
            encodings = children[-1] if isinstance(children[-1], list) else [children[-1]]
        elif _first_shape(children) != shape:
            encodings = None
        is_whole = encodings and all(encoding is not None for encoding in encodings)
        encodings = list(encodings) if is_whole else None
        write_attributes(obj, {"_encodings": encodings, "_n_sequences": sequence_count})
        return obj


def _first_shape(children: Sequence[Any]) -> tuple[int, ...] | None:
    arrays = [child for child in children if isinstance(child, ARRAY_TYPES)]
    return tuple(arrays[0].shape) if arrays else None


class PydanticNode(RecordNode):
    """A model's extra and private attributes live in dicts of their own."""

    def __init__(self, cls: Any, static: tuple[str, ...]) -> None:
        frozen = cls.model_config.get("frozen", False)
        super().__init__(cls, tuple(cls.model_fields), static, mutable=not frozen)
        # A RootModel replaces both slots by None.
        stores = ("__pydantic_extra__", "__pydantic_private__")
        self.stores = tuple(name for name in stores if getattr(cls, name) is not None)

    def flatten(self, obj: Any, view: str = TREE) -> Flat:
        attributes = dict(obj.__dict__)
        contents = []
        for store in self.stores:
            values = getattr(obj, store)
            attributes.update(values or {})
            contents.append(None if values is None else tuple(values))
        return self.split(attributes, view, (tuple(obj.model_fields_set), tuple(contents)))

    def _is_child(self, name: str, value: Any, view: str) -> bool:
        is_extra_field = not name.startswith("_") and name not in self.static
        return is_extra_field or super()._is_child(name, value, view)

    def unflatten(self, metadata: Metadata, children: Sequence[Any]) -> Any:
        fields_set, contents = metadata.extra
        attributes = self.join(metadata, children)
        for store, names in zip(self.stores, contents, strict=True):
            attributes[store] = None if names is None else {n: attributes.pop(n) for n in names}
        attributes["__pydantic_fields_set__"] = set(fields_set)
        obj = object.__new__(self.cls)
        write_attributes(obj, attributes)
        return obj
