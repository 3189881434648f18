cdef struct Piece:
    const char* data
    int64_t rows, step


def join(list groups, bint stacks, bint makes_tensors, allocate):
    if is_intercepted():
        return declined_all(groups)
    results, declined = [], []
    for group in groups:
        result = None
        if type(group) is list and group:
            if type(group[0]) is Tensor or is_numpy(group[0]):
                result = join_arrays(group, stacks, makes_tensors, allocate)
            elif makes_tensors:
                result = join_numbers(group, allocate)
        if result is None:
            declined.append(len(results))
        results.append(result)
    return results, declined


cdef join_arrays(list arrays, bint stacks, bint makes_tensors, allocate):
    cdef Layout model, result
    cdef Py_ssize_t count = len(arrays)
    first, new = arrays[0], None
    if are_too_many_to_locate(first, count):
        return None
    if not locate(first, &model) or not (stacks or model.ndim):
        return None
    size = bytes_in(model.shape[0], &model) * count
    if are_long(size, count):
        return None
    cdef bint is_slow = may_be_slow(size, &model)
    if is_slow or not has_keys:
        arrays = arrays[:]  # so that no other thread can drop one during the copy
    result = model
    if stacks:
        stack_on(&result, count)
        new = allocated(&result, allocate)
    pieces = <Piece*>reserve(count * sizeof(Piece))
    try:
        rows = locate_pieces(arrays, pieces, count, &model, stacks, makes_tensors)
        if rows < 0 or are_long(bytes_in(rows, &model), count):
            return None
        if new is None:
            result.shape[0] = count if stacks else rows
            is_tensor = makes_tensors or type(first) is Tensor
            new = new_tensor(&result) if is_tensor else new_array(&result, arrays[0])
        if new is None:
            return None
        state = free_gil(is_slow)
        for piece in pieces[:count]:
            copy_rows(result.data, piece.data, piece.rows, model.row_bytes, piece.step)
            result.data += piece.rows * model.row_bytes
        take_gil(state)
        return new
    finally:
        free(pieces)


cdef inline bint are_long(double total, Py_ssize_t count) except -1:
    return is_long(total / count, total, SHORT_PIECE)


cdef int64_t locate_pieces(
    list arrays, Piece* pieces, Py_ssize_t count, const Layout* model, bint stacks, bint may_mix
) except -2:
    """The rows of all arrays together, or -1 unless all are plain and like the model."""
    cdef Layout layout
    cdef int64_t rows = 0
    if len(arrays) != count:
        return -1
    cdef PyObject** entries = PySequence_Fast_ITEMS(arrays)
    for place in range(count):
        if place + PREFETCHED_ARRAYS < count:
            prefetch(entries[place + PREFETCHED_ARRAYS])
        if not (may_mix or entries[place].ob_type == entries[0].ob_type):
            return -1
        if not (locate(<object>entries[place], &layout) and have_like_rows(&layout, model)):
            return -1
        if layout.shape[0] > INT64_MAX - rows or (stacks and layout.shape[0] != model.shape[0]):
            return -1
        prefetch(layout.data)
        pieces[place] = Piece(layout.data, layout.shape[0], layout.step)
        rows += layout.shape[0]
    return rows


cdef join_numbers(list numbers, allocate):
    cdef Layout result
    if not measure_numbers(numbers, &result) or result.ndim != 1:
        return None
    if not widen_numbers(numbers, &result, 0):
        return None
    new = allocated(&result, allocate)
    if new is None:
        new = new_tensor(&result)
    if new is None or len(numbers) != result.shape[0]:
        return None
    return None if put_numbers(result.data, numbers, &result, 0) == NULL else new
