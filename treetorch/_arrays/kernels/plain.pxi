# What is plain, and where it lies.
#
# A finalizer or another thread could move an array's memory. So between `locate` and its last use
# of the layout, a kernel calls no Python code and collects no garbage. It frees the GIL only for the
# copy itself, and holds a reference to the array meanwhile, as torch does.

cdef enum:
    MAX_DIMENSIONS = 8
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
cdef object storage_offset = Tensor.storage_offset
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

cdef dlpack.Exchange* exchange = NULL  # without it, no tensor is plain
cdef size_t impl_offset, keys_offset
cdef uint64_t plain_keys, inference_keys

capsule = getattr(Tensor, "__dlpack_c_exchange_api__", None)
keys = None if capsule is None else torch_private.find_dispatch_keys()
if keys is not None:
    impl_offset, keys_offset, plain_keys, inference_keys = keys
    exchange = <dlpack.Exchange*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
    if exchange.major != dlpack.MAJOR_VERSION or exchange.describe == NULL:
        exchange = NULL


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
    cdef dlpack.Description found
    # DLPack would describe lazily negated, conjugated and zero tensors as if they were plain.
    if exchange == NULL or dispatch_keys(tensor) not in (plain_keys, inference_keys):
        return False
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
    if layout.dtype not in (BOOLEAN, INT32, INT64, FLOAT32, FLOAT64):
        # It also describes torch.uint4 and its like as bytes.
        if TORCH_DTYPES.get(layout.dtype) is not read(dtype_of, tensor):
            return False
    is_whole = found.sort in (dlpack.INT, dlpack.UINT, dlpack.BOOL)
    return is_whole or read(requires_grad, tensor) is False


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
