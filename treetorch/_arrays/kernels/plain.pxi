# What is plain, and where it lies.
#
# A finalizer or another thread could move an array's memory. So between `locate` and its last use
# of the layout, a kernel calls no Python code and collects no garbage. It frees the GIL only for the
# copy itself, and holds a reference to the array meanwhile, as torch does. Without the dispatch
# keys, `locate` frees the GIL too. So a kernel reads no list that another thread can reach across it.

cdef enum:
    MAX_DIMENSIONS = 8
    FEW_TENSORS = 4
    # A dtype is its DLPack sort and its bits. 0 stands for none.
    BOOLEAN = dlpack.BOOL << 8 | 8
    UINT8 = dlpack.UINT << 8 | 8
    INT32 = dlpack.INT << 8 | 32
    INT64 = dlpack.INT << 8 | 64
    FLOAT32 = dlpack.FLOAT << 8 | 32
    FLOAT64 = dlpack.FLOAT << 8 | 64

cdef struct Layout:
    char* data
    int dtype, ndim
    int64_t shape[MAX_DIMENSIONS + 1]  # one more, for stacking. A 0-d array counts as one row
    int64_t row_bytes, step  # each row is contiguous, and lies `step` bytes after the last
    bint may_be_mapped  # so that a read may have to wait for the disk

cdef object Tensor = torch.Tensor, memmap = numpy.memmap
# Looked up on the class, so that no attribute of an instance can stand in for them.
cdef object dtype_of = Tensor.dtype, requires_grad = Tensor.requires_grad
cdef object shape_of = Tensor.shape, strides_of = Tensor.stride, data_ptr = Tensor.data_ptr
cdef object storage_offset = Tensor.storage_offset, layout_of = Tensor.layout
cdef object is_cpu = Tensor.is_cpu, is_nested = Tensor.is_nested, is_inference = Tensor.is_inference
cdef object is_neg = Tensor.is_neg, is_conj = Tensor.is_conj, STRIDED = torch.strided
cdef object has_names = getattr(Tensor, "has_names", None)  # later releases have no named tensors
cdef object forward_ad_level = torch_private.forward_ad_level
cdef tuple interceptors = torch_private.INTERCEPTORS

cdef dict TORCH_DTYPES = {
    sort << 8 | 8 * getattr(torch, name).itemsize: getattr(torch, name)
    for sort, names in {
        dlpack.INT: "int8 int16 int32 int64",
        dlpack.UINT: "uint8 uint16 uint32 uint64",
        dlpack.FLOAT: "float16 float32 float64",
        dlpack.BFLOAT: "bfloat16",
        dlpack.COMPLEX: "complex64 complex128",
        dlpack.BOOL: "bool",
        dlpack.FLOAT8_E4M3FN: "float8_e4m3fn",
        dlpack.FLOAT8_E5M2: "float8_e5m2",
    }.items()
    for name in names.split()
}
cdef dict DTYPE_CODES = {dtype: code for code, dtype in TORCH_DTYPES.items()}

# Two shortcuts to what a tensor's attributes say, which not every torch has.
cdef dlpack.Exchange* exchange = NULL
cdef bint has_keys = False
cdef size_t impl_offset, keys_offset
cdef uint64_t plain_keys, inference_keys


def use_shortcuts(keys, capsule):
    """`torch_private.DispatchKeys`, and the capsule of DLPack's C API. Either may be None."""
    global exchange, has_keys, impl_offset, keys_offset, plain_keys, inference_keys
    exchange, has_keys = NULL, keys is not None
    if has_keys:
        impl_offset, keys_offset, plain_keys, inference_keys = keys
    if PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        exchange = <dlpack.Exchange*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        if exchange.major != dlpack.MAJOR_VERSION or exchange.describe == NULL:
            exchange = NULL


cdef inline bint are_too_many_to_locate(first, Py_ssize_t count) noexcept:
    """Without both shortcuts, torch joins many small tensors sooner than we locate them."""
    return (exchange == NULL or not has_keys) and count > FEW_TENSORS and type(first) is Tensor


cdef bint is_intercepted() except -1:
    """Tracers, modes and transforms see only what goes through torch."""
    for is_active in interceptors:
        if is_active():
            return True
        prefetch_queued()
    return <int>forward_ad_level() >= 0


cdef bint locate(value, Layout* layout) except -1:
    """Fill in `layout` if `value` is plain: an array that is just contiguous rows on the CPU."""
    cdef int64_t strides[MAX_DIMENSIONS]
    if type(value) is Tensor:
        if not describe_tensor(value, layout, strides):
            return False
    elif not (is_numpy(value) and describe_array(<cnp.ndarray>value, layout, strides)):
        return False
    set_row_bytes(layout)
    # To ask torch about a tensor's storage takes longer than to free the GIL.
    layout.may_be_mapped = type(value) is memmap or bytes_in(layout.shape[0], layout) >= LARGE_ARRAY
    if not (layout.row_bytes and layout.shape[0]):
        return True
    cdef int64_t contiguous = itemsize(layout.dtype)
    for axis in range(layout.ndim - 1, 0, -1):
        if strides[axis] != contiguous and layout.shape[axis] > 1:
            return False
        contiguous *= layout.shape[axis]
    if layout.shape[0] > 1:
        layout.step = strides[0]
    # The address of a tensor whose storage was freed is just its offset.
    if <uint64_t>layout.data >> 40 == 0 and type(value) is Tensor:
        return <int64_t>layout.data > <int64_t>storage_offset(value) * itemsize(layout.dtype)
    return True


cdef inline bint describe_tensor(tensor, Layout* layout, int64_t* strides) except -1:
    # Both descriptions would show lazily negated, conjugated and zero tensors as if they were plain.
    if not (dispatch_keys(tensor) in (plain_keys, inference_keys) if has_keys else is_bare(tensor)):
        return False
    if exchange == NULL:
        if not describe_by_attributes(tensor, layout, strides):
            return False
    elif not describe_by_dlpack(tensor, layout, strides):
        return False
    is_whole = layout.dtype >> 8 in (dlpack.INT, dlpack.UINT, dlpack.BOOL)
    return is_whole or read(requires_grad, tensor) is False


cdef bint is_bare(tensor) except -1:
    """What the dispatch keys would say. `locate` knows a zero tensor by its address."""
    if read(is_cpu, tensor) is False or read(layout_of, tensor) is not STRIDED:
        return False
    if read(is_nested, tensor) is True or (has_names is not None and has_names(tensor) is True):
        return False
    return is_neg(tensor) is False and is_conj(tensor) is False


cdef inline bint describe_by_dlpack(tensor, Layout* layout, int64_t* strides) except -1:
    cdef dlpack.Description found
    if exchange.describe(<PyObject*>tensor, &found):
        PyErr_Clear()
        return False
    if found.device_type != dlpack.CPU or found.lanes != 1 or found.ndim > MAX_DIMENSIONS:
        return False
    layout.data, layout.ndim = found.data + found.byte_offset, found.ndim
    layout.dtype = found.sort << 8 | found.bits
    for axis in range(layout.ndim):
        layout.shape[axis] = found.shape[axis]
        strides[axis] = found.strides[axis] * itemsize(layout.dtype)
    if layout.dtype in (BOOLEAN, INT32, INT64, FLOAT32, FLOAT64):
        return True
    # It also describes torch.uint4 and its like as bytes.
    return TORCH_DTYPES.get(layout.dtype) is read(dtype_of, tensor)


cdef bint describe_by_attributes(tensor, Layout* layout, int64_t* strides) except -1:
    layout.dtype = DTYPE_CODES.get(read(dtype_of, tensor), 0)
    cdef bint was_collecting = PyGC_Disable()
    try:
        shape, steps = read(shape_of, tensor), strides_of(tensor)
        layout.data = <char*><size_t>data_ptr(tensor)
    except RuntimeError:  # it has no storage, as a tensor that escaped from `vmap`
        return False
    finally:
        if was_collecting:
            PyGC_Enable()
    if not layout.dtype or len(<tuple>steps) > MAX_DIMENSIONS:
        return False
    layout.ndim = len(<tuple>steps)
    for axis in range(layout.ndim):
        layout.shape[axis] = (<tuple>shape)[axis]
        strides[axis] = <int64_t>(<tuple>steps)[axis] * itemsize(layout.dtype)
    return True


cdef inline bint is_inference_tensor(tensor) except -1:
    return dispatch_keys(tensor) == inference_keys if has_keys else is_inference(tensor)


cdef inline bint describe_array(cnp.ndarray array, Layout* layout, int64_t* strides) noexcept:
    layout.data, layout.ndim = cnp.PyArray_BYTES(array), cnp.PyArray_NDIM(array)
    layout.dtype = numpy_dtype(<cnp.dtype>descr_of(array))
    if not layout.dtype or layout.ndim > MAX_DIMENSIONS:
        return False
    for axis in range(layout.ndim):
        layout.shape[axis] = cnp.PyArray_DIM(array, axis)
        strides[axis] = cnp.PyArray_STRIDE(array, axis)
    return True


cdef inline uint64_t dispatch_keys(tensor) noexcept:
    impl = (<char**>(<char*><PyObject*>tensor + impl_offset))[0]
    return 0 if impl == NULL else (<uint64_t*>(impl + keys_offset))[0]


cdef inline void set_row_bytes(Layout* layout) noexcept:
    if layout.ndim == 0:
        layout.shape[0] = 1
    layout.row_bytes = itemsize(layout.dtype)
    for axis in range(1, layout.ndim):
        layout.row_bytes *= layout.shape[axis]
    layout.step = layout.row_bytes


cdef inline bint have_like_rows(const Layout* one, const Layout* other) noexcept:
    if one.dtype != other.dtype or one.ndim != other.ndim:
        return False
    for axis in range(1, one.ndim):
        if one.shape[axis] != other.shape[axis]:
            return False
    return True


cdef inline double bytes_in(int64_t rows, const Layout* layout) noexcept:
    return <double>rows * layout.row_bytes  # an integer could overflow


cdef inline int itemsize(int dtype) noexcept:
    return (dtype & 255) >> 3


cdef inline bint is_numpy(value) noexcept:
    return cnp.PyArray_CheckExact(value) or type(value) is memmap


cdef inline int numpy_dtype(cnp.dtype dtype) noexcept:
    cdef int sort, number = dtype.type_num
    if not PyArray_ISNBO(dtype.byteorder):
        return 0
    if number == cnp.NPY_BOOL:
        sort = dlpack.BOOL
    elif cnp.PyTypeNum_ISINTEGER(number):
        sort = dlpack.INT if cnp.PyTypeNum_ISSIGNED(number) else dlpack.UINT
    elif number in (NPY_HALF, cnp.NPY_FLOAT, cnp.NPY_DOUBLE):
        sort = dlpack.FLOAT
    elif number in (cnp.NPY_CFLOAT, cnp.NPY_CDOUBLE):
        sort = dlpack.COMPLEX
    else:
        return 0
    return sort << 8 | 8 * dtype.itemsize


cdef inline read(attribute, tensor):
    return Py_TYPE(attribute).tp_descr_get(attribute, tensor, Tensor)
