# Python and NumPy numbers, and nested lists of them. No method of a user's class is ever called.

cdef union Number:
    uint8_t byte
    int32_t half_word
    int64_t whole
    float single
    double real
    double parts[2]


cdef inline int read_number(value, Number* number) except -1:
    """The dtype of `value`, or 0 if it is not a number that one holds."""
    cdef int overflow
    if type(value) is int:
        number.whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        return 0 if overflow else INT64
    if type(value) is float:
        number.real = PyFloat_AS_DOUBLE(value)
        return FLOAT64
    if type(value) is bool:
        number.byte = value is True
        return BOOLEAN
    return read_numpy_number(value, number)


cdef int read_numpy_number(value, Number* number) except -1:
    if not PyArray_CheckAnyScalarExact(value):
        return 0
    cdef int dtype = numpy_dtype(PyArray_DescrFromScalar(value))
    if dtype:
        cnp.PyArray_ScalarAsCtype(value, number)
    return dtype


cdef bint cast(char* target, int wanted, const void* source, int dtype) noexcept:
    """Write one element as another dtype, unless it would not fit, or the cast is a rare one."""
    cdef Number given, result
    cdef int64_t whole = 0, limit
    cdef double real = 0
    cdef bint is_real = dtype in (FLOAT32, FLOAT64)
    cdef int bits = wanted & 255
    copy_row(<char*>&given, <const char*>source, itemsize(dtype))
    if is_real:
        real = given.real if dtype == FLOAT64 else given.single
    elif dtype in (INT32, INT64):
        whole = given.whole if dtype == INT64 else given.half_word
    elif dtype in (BOOLEAN, UINT8):
        whole = given.byte if dtype == UINT8 else given.byte != 0
    else:
        return False
    if wanted == FLOAT64:
        result.real = real if is_real else <double>whole
        if not (is_real or is_exact(result.real, whole)):
            return False
    elif wanted == FLOAT32:
        result.single = <float>real if is_real else <float>whole
        if isinf(result.single) and not isinf(real):
            return False
        if not (is_real or is_exact(result.single, whole)):
            return False
    elif is_real or wanted >> 8 not in (dlpack.INT, dlpack.UINT) or not PY_LITTLE_ENDIAN:
        return False
    else:
        result.whole = whole
        limit = INT64_MAX >> (64 - bits)
        if wanted >> 8 == dlpack.INT and not -limit - 1 <= whole <= limit:
            return False
        if wanted >> 8 == dlpack.UINT and (whole < 0 or whole >> 1 > limit):
            return False
    copy_row(target, <const char*>&result, bits >> 3)
    return True


cdef inline bint is_exact(double real, int64_t whole) noexcept:
    # The largest integers round up to 2**63, which cannot be cast back.
    return real < <double>INT64_MAX and <int64_t>real == whole


cdef inline int wider(int one, int other) noexcept:
    """The dtype that holds both, as Python would have it, or 0."""
    if one == other:
        return one
    if one not in (BOOLEAN, INT64, FLOAT64) or other not in (BOOLEAN, INT64, FLOAT64):
        return 0
    return FLOAT64 if one == FLOAT64 or other == FLOAT64 else INT64


cdef inline bint is_nesting(value) noexcept:
    return type(value) is list or type(value) is tuple


cdef bint measure_numbers(values, Layout* layout) except -1:
    """Take the shape and the dtype from the first entries of nested lists."""
    cdef Number number
    layout.ndim = 0
    while is_nesting(values):
        if layout.ndim == MAX_DIMENSIONS or len(values) == 0:
            return False
        layout.shape[layout.ndim] = len(values)
        layout.ndim += 1
        values = values[0]
    layout.dtype = read_number(values, &number)
    return layout.dtype != 0


cdef bint widen_numbers(values, Layout* layout, int axis) except -1:
    """Widen the layout's dtype to hold `values`, if their later dimensions are the layout's."""
    cdef Number number
    cdef PyObject** entries = PySequence_Fast_ITEMS(values)
    cdef Py_ssize_t count = PySequence_Fast_GET_SIZE(values)
    cdef PyTypeObject* last_class = NULL
    if axis + 1 < layout.ndim:
        for place in range(count):
            if not has_length(<object>entries[place], layout.shape[axis + 1]):
                return False
            if not widen_numbers(<object>entries[place], layout, axis + 1):
                return False
        return True
    for place in range(count):
        if entries[place].ob_type != last_class:
            last_class = entries[place].ob_type
            layout.dtype = wider(layout.dtype, read_number(<object>entries[place], &number))
            if not layout.dtype:
                return False
    return True


cdef char* put_numbers(char* target, values, const Layout* layout, int axis) except? NULL:
    """Write `values`, for whose length the caller has room. Where they end, or NULL."""
    cdef Number number
    cdef PyObject** entries = PySequence_Fast_ITEMS(values)
    cdef Py_ssize_t count = PySequence_Fast_GET_SIZE(values)
    cdef int dtype, wanted = layout.dtype, size = itemsize(wanted)
    if axis + 1 < layout.ndim:
        for place in range(count):
            if target == NULL or not has_length(<object>entries[place], layout.shape[axis + 1]):
                return NULL
            target = put_numbers(target, <object>entries[place], layout, axis + 1)
        return target
    for place in range(count):
        dtype = read_number(<object>entries[place], &number)
        if dtype == wanted:
            copy_row(target + place * size, <char*>&number, size)
        elif not cast(target + place * size, wanted, &number, dtype):
            return NULL
    return target + count * size


cdef inline bint has_length(value, int64_t length) noexcept:
    return is_nesting(value) and PySequence_Fast_GET_SIZE(value) == length
