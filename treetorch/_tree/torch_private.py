"""Every private name of torch that the package uses. `tests/test_torch_private.py` pins each."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree
from torch.utils.data import dataloader
from torch.utils.data._utils import collate

F = TypeVar("F", bound=Callable[..., object])

GetAttrKey = _pytree.GetAttrKey
MappingKey = _pytree.MappingKey
SequenceKey = _pytree.SequenceKey
NodeDef = _pytree.NodeDef
TreeSpec = _pytree.TreeSpec

# Torch's entry for a class, with `flatten_fn`, `unflatten_fn` and `flatten_with_keys_fn`.
pytree_node: Callable[[type], NodeDef | None] = _pytree.SUPPORTED_NODES.get

# Torch's docs tell users to add to this, but give it no public name.
COLLATE_FUNCTIONS: dict[Any, Callable[..., object]] = collate.default_collate_fn_map

# After a raw write. The public `increment_version` first asks whether it was given one tensor.
increment_versions: Callable[[list[torch.Tensor]], None] = torch._C._increment_version

# `torch.empty_strided(shape, strides, dtype)` for the CPU, as compiled code calls it: twice as
# fast, since it passes by the dispatcher and keeps the GIL.
empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]

_TRACERS: tuple[Callable[[], object], ...] = (
    torch._C._len_torch_dispatch_stack,
    torch._C._are_functorch_transforms_active,
    torch._C._is_tracing,
)
# While one of these is true or `forward_ad_level()` is not negative, torch must see every call.
INTERCEPTORS = (torch._C._is_torch_function_mode_enabled, *_TRACERS)
forward_ad_level = functools.partial(getattr, forward_ad, "_current_level")

_MAX_IMPL_BYTES = 208
_STORAGE_BYTES = 64


def is_intercepted() -> bool:
    return is_dynamo_compiling() or any(is_active() for is_active in INTERCEPTORS)


def is_traced() -> bool:
    """`is_intercepted`, but not by a mode of torch's functions, such as the default device."""
    return is_dynamo_compiling() or any(is_active() for is_active in _TRACERS)


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """The module that `torch.compile` was given, or else this one."""
    return getattr(module, "_orig_mod", module)


def version_of(tensor: torch.Tensor) -> int | None:
    """It changes with each write in place. A tensor of inference mode has none."""
    return None if tensor.is_inference() else tensor._version


class DispatchKeys(NamedTuple):
    """Where a tensor keeps its dispatch keys, and those of a CPU tensor that is just its bytes."""

    impl_offset: int  # of the pointer to the TensorImpl, in the Python object
    keys_offset: int  # in the TensorImpl
    plain: int
    plain_inference: int


def find_dispatch_keys() -> DispatchKeys | None:
    """No layout is assumed: the offsets are those at which several tensors show what torch says."""
    tensors = []
    for is_inference in (False, True):
        with torch.inference_mode(is_inference):
            tensors.append(torch.empty(1, dtype=torch.float32, device="cpu"))
    tensors.append(torch._neg_view(tensors[0]))
    impls = [tensor._cdata for tensor in tensors]
    keys = [torch._C._dispatch_keys(tensor).raw_repr() for tensor in tensors]
    impl_offset = _offset_of(impls, list(map(id, tensors)), torch.Tensor.__basicsize__)
    keys_offset = _offset_of(keys, impls, _MAX_IMPL_BYTES)
    if impl_offset is None or keys_offset is None:
        return None
    return DispatchKeys(impl_offset, keys_offset, keys[0], keys[1])


def storage_words(tensor: torch.Tensor) -> tuple[int, int] | None:
    """The addresses at which the tensor's storage keeps its own address and its size."""
    address_offset, size_offset = _storage_offsets()
    if address_offset is None or size_offset is None:
        return None
    impl = tensor.untyped_storage()._cdata
    return impl + address_offset, impl + size_offset


@functools.cache
def _storage_offsets() -> tuple[int | None, int | None]:
    # Unlike a storage that owns its memory, these have their address in one place only.
    storages = [torch.frombuffer(bytearray(n), dtype=torch.uint8).untyped_storage() for n in (5, 7)]
    impls = [storage._cdata for storage in storages]
    addresses = [storage.data_ptr() for storage in storages]
    return _offset_of(addresses, impls, _STORAGE_BYTES), _offset_of([5, 7], impls, _STORAGE_BYTES)


def _offset_of(words: list[int], addresses: list[int], size: int) -> int | None:
    for offset in range(0, size, 8):
        if words == [ctypes.c_uint64.from_address(start + offset).value for start in addresses]:
            return offset
    return None


def constant_when_compiled(function: F) -> F:
    """`torch.compiler.assume_constant_result`, without the seconds it takes to import dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def all_true(flags: torch.Tensor) -> torch.Tensor:
    """`flags.all()`, and under `vmap` over all its rows too, so that the answer can be read."""
    return flags.all()._is_all_true() if type(flags) is torch.Tensor else flags.all()


def assert_later(holds: torch.Tensor, message: str) -> None:
    """An assertion that a graph keeps, and that does not wait for an accelerator."""
    torch._assert_async(holds, message)


def is_tracing_one_graph() -> bool:
    """While dynamo traces, whether it does so with `fullgraph=True`."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return bool(InstructionTranslator.current_tx().one_graph)


def attribute_as_given(obj: object, name: str, default: object) -> tuple[Any, tuple[str, ...]]:
    """In traced code, an attribute that dynamo leaves out of its model of an input.

    It is `default` if traced code made `obj`. Second come the names that traced code has set.
    """
    from torch._dynamo.comptime import comptime

    value: object = default
    written: tuple[str, ...] = ()
    comptime(_read_from_input)
    return value, written


def _read_from_input(context: Any) -> None:
    """Dynamo calls this with the frame above. It guards on the value, as on any that it reads."""
    from torch._dynamo.source import AttrSource
    from torch._dynamo.variables import VariableTracker

    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    owner, name = context.get_local("obj"), context.get_local("name").as_python_constant()
    owner = owner._i_will_not_complain_if_bc_breaks_VariableTracker().realize()
    written = frame.output.side_effects.store_attr_mutations.get(owner, {})
    frame.symbolic_locals["written"] = VariableTracker.build(frame, tuple(written))
    if name in written:
        frame.symbolic_locals["value"] = written[name]
    elif owner.source is not None:
        source = AttrSource(owner.source, name)
        value = frame.output.resolve_source_value(source)
        frame.symbolic_locals["value"] = VariableTracker.build(frame, value, source)


def new_shared_storage(nbytes: int) -> torch.UntypedStorage:
    """Allocate shared memory. The public `share_memory_` would also copy into it."""
    storage: torch.UntypedStorage = torch.UntypedStorage._new_shared(nbytes)  # type: ignore[no-untyped-call]
    return storage


def convert_module(
    module: torch.nn.Module, convert: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    """What `Module.to` does with its parameters, gradients and buffers, for any function."""
    module._apply(convert)  # type: ignore[no-untyped-call]


def autograd_allows_writing(tensor: torch.Tensor) -> bool:
    """Whether it may be written in place with grad. To try it would give it a `grad_fn`."""
    base = tensor._base
    if base is not None:
        creation = torch._C._autograd._get_creation_meta(tensor)
        if creation.name != "DEFAULT":  # made by `unbind` or its like, or without grad
            return False
    return not (tensor.requires_grad and (tensor.is_leaf or (base is not None and base.is_leaf)))


def is_from_register_dataclass(entry: NodeDef) -> bool:
    """Such an entry has the context `[names of the children, names of the None fields]`."""
    return getattr(entry.flatten_fn, "__qualname__", "").startswith("register_dataclass")


def add_pytree_node(cls: type, *functions: Any, **options: Any) -> None:
    # The public call also fills a C++ registry, from which nothing can be taken back.
    _pytree._private_register_pytree_node(cls, *functions, **options)


def add_flatten_by_spec(cls: type, flatten: Callable[[Any, TreeSpec], list[object]]) -> None:
    """Older releases ask for this when an exported program is called."""
    fx_pytree.register_pytree_flatten_spec(cls, flatten)


def remove_pytree_node(cls: type) -> None:
    fx_pytree.SUPPORTED_NODES.pop(cls, None)
    fx_pytree.SUPPORTED_NODES_EXACT_MATCH.pop(cls, None)
    # An interrupt may have come before torch made this entry.
    serialized = _pytree.SUPPORTED_SERIALIZED_TYPES.pop(cls, None)
    name = None if serialized is None else serialized.serialized_type_name
    # A rerun notebook cell leaves the name with the newer class.
    if name is not None and _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name) is cls:
        del _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name]
    del _pytree.SUPPORTED_NODES[cls]  # last, since it is the sign that there is something to remove


def read_ahead_of(iterator: object) -> tuple[int, bool]:
    """The batches that a `DataLoader`'s iterator draws ahead, and whether it keeps their order."""
    ahead = getattr(iterator, "_num_workers", 0), getattr(iterator, "_prefetch_factor", 0)
    if not (isinstance(iterator, dataloader._BaseDataLoaderIter) and all(ahead)):
        return 0, True
    return ahead[0] * ahead[1], getattr(iterator, "_in_order", True)


def has_batches_under_way(iterator: object) -> bool:
    """Whether a `DataLoader` has asked its workers for batches that the loop has not got yet."""
    return bool(getattr(iterator, "_task_info", None))


def has_reached_its_end(iterator: object) -> bool | None:
    """Only the iterators of torchdata's `StatefulDataLoader` say."""
    return getattr(iterator, "_finished", None)


def group_store(group: Any) -> Any:
    """The store of a process group. Torch 2.6 has no public way to it."""
    if hasattr(group, "get_group_store"):
        return group.get_group_store()
    return torch.distributed.distributed_c10d._get_process_group_store(group)


def mesh_dimensions() -> list[tuple[str, int]]:
    """The name and size of each dimension of a device mesh that has a process group of its own."""
    groups = list(torch.distributed.distributed_c10d._world.pg_map)
    meshes = [group for group in groups if group.group_desc.startswith("mesh_")]
    return [(group.group_desc.removeprefix("mesh_"), group.size()) for group in meshes]
