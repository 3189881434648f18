cdef struct Write:
    Layout target, value
    Number number  # where the value lies, if it is one
    int64_t size  # in bytes, of the rows that are written
    bint is_staged
    bint is_delegated  # it is long, so torch or NumPy copies it once all is checked

cdef struct Extent:
    const char* low
    const char* high

cdef enum:
    SHORT_VALUE = 1024  # bytes. To copy one aside costs less than to look for it among the targets

cdef object increment_versions = torch_private.increment_versions
cdef object is_inference_mode_enabled = torch.is_inference_mode_enabled


def write(list pairs, idx):
    cdef Layout first
    cdef Number row
    if is_intercepted() or not (pairs and locate(pairs[0][0], &first)):
        return False
    cdef bint is_one_row = read_number(idx, &row) == INT64
    cdef bint is_basic = is_one_row or type(idx) is slice
    rows = as_rows(idx, first.shape[0]) if is_basic else idx
    positions = read_positions(rows, first.shape[0])
    if positions is None:
        return False
    cdef Py_ssize_t count = len(pairs)
    cdef Write* write
    cdef bint has_long_values = False
    tensors, long_pairs = [], []
    writes = <Write*>reserve(count * (sizeof(Write) + sizeof(Extent)))
    extents = <Extent*>(writes + count)
    try:
        for place in range(count):
            write = &writes[place]
            array, value = <list?>pairs[place]
            if not plan_write(write, array, value, positions, first.shape[0], is_one_row):
                return False
            if type(array) is Tensor:
                if increment_versions is None:
                    return False
                if is_inference_tensor(array) and not is_inference_mode_enabled():
                    return False
                tensors.append(array)
            is_like_for_like = is_basic and type(value) is type(array)
            write.is_delegated = is_like_for_like and write.size > SHORT_PIECE
            has_long_values |= write.size >= SHORT_VALUE
        if has_long_values:
            sort_targets(extents, writes, count)
        for place in range(count):
            write = &writes[place]
            write.is_staged = not is_ready(write, extents, count)
            write.is_delegated &= not write.is_staged
            if write.is_delegated:
                long_pairs.append(pairs[place])
            elif write.size > MAX_COPY:
                return False
        if not carry_out(writes, count, positions):
            return False
    finally:
        free(writes)
    if tensors:
        increment_versions(tensors)
    for array, value in long_pairs:  # the bounds of `idx` may be tensors, and written by now
        array[idx if is_one_row else slice(rows.start, rows.stop, rows.step)] = value
    return True


cdef as_rows(idx, int64_t total):
    if type(idx) is not slice:
        return [idx]
    try:
        rows = range(total)[idx]
    except (TypeError, ValueError):
        return None
    return rows if rows.step > 0 else None


cdef bint plan_write(
    Write* write, array, given, Positions positions, int64_t total, bint is_one_row
) except -1:
    """Locate both, if the array can be written and the value's shape ends that of its rows."""
    cdef Layout* target = &write.target
    cdef Layout* value = &write.value
    if not locate(array, target) or not target.ndim or target.shape[0] != total:
        return False
    if type(array) is not Tensor and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array):
        return False
    if -target.row_bytes < target.step < target.row_bytes:  # the rows overlap
        return False
    if bytes_in(positions.count, target) > INT64_MAX // 2:
        return False
    write.size = positions.count * target.row_bytes
    if not locate(given, value):
        value.data, value.ndim = <char*>&write.number, 0
        value.dtype = read_number(given, &write.number)
        set_row_bytes(value)
    cdef int axis, missing = target.ndim - value.ndim
    if not value.dtype or missing < is_one_row:
        return False
    for axis in range(missing, target.ndim):
        if value.shape[axis - missing] != (target.shape[axis] if axis else positions.count):
            return False
    return write.size > 0 or (value.dtype == target.dtype and positions.count > 0)


cdef bint carry_out(Write* writes, Py_ssize_t count, Positions positions) except -1:
    """Write all or nothing. A value that is cast, repeated or overwritten is first copied aside."""
    cdef Write* write
    cdef size_t staged = 0
    cdef bint is_slow = False
    for place in range(count):
        staged += writes[place].is_staged * writes[place].size
    stage = <char*>reserve(staged)
    cdef char* spare = stage
    for place in range(count):
        write = &writes[place]
        if write.is_staged and write.size:
            if not prepare(spare, write):
                free(stage)
                return False
            write.value.data = spare
            spare += write.size
        is_slow |= may_be_slow(write.size, &write.target)
    state = free_gil(is_slow)
    for place in range(count):
        write = &writes[place]
        if write.is_delegated:
            continue
        size = write.target.row_bytes
        for row in range(positions.count):
            target = write.target.data + positions.rows[row] * write.target.step
            copy_row(target, write.value.data + row * size, size)
    take_gil(state)
    free(stage)
    return True


cdef void sort_targets(Extent* extents, const Write* writes, Py_ssize_t count) noexcept:
    """Sort them by their lowest address. Each `high` is then the highest of all up to that one."""
    for place in range(count):
        target = &writes[place].target
        reach = (target.shape[0] - 1) * target.step
        extents[place].low = target.data + min(reach, 0)
        extents[place].high = target.data + max(reach, 0) + target.row_bytes
    qsort(extents, count, sizeof(Extent), compare_lows)
    for place in range(1, count):
        extents[place].high = max(extents[place].high, extents[place - 1].high)


cdef int compare_lows(const void* one, const void* other) noexcept nogil:
    return ((<Extent*>one).low > (<Extent*>other).low) - ((<Extent*>one).low < (<Extent*>other).low)


cdef bint is_ready(const Write* write, const Extent* targets, Py_ssize_t count) noexcept:
    """Whether the value is just the bytes to write, and lies in no target."""
    cdef const Layout* value = &write.value
    cdef Py_ssize_t below = 0, middle
    if value.dtype != write.target.dtype or value.step != value.row_bytes:
        return False
    if value.shape[0] * value.row_bytes != write.size or write.size < SHORT_VALUE:
        return False
    while below < count:  # to the number of targets that start before the value ends
        middle = (below + count) // 2
        if targets[middle].low < value.data + write.size:
            below = middle + 1
        else:
            count = middle
    return below == 0 or targets[below - 1].high <= value.data


cdef bint prepare(char* stage, const Write* write) noexcept:
    """Put there the bytes of the rows to write."""
    cdef const Layout* value = &write.value
    cdef int64_t done = 0, offset, wanted_size = itemsize(write.target.dtype)
    if value.dtype == write.target.dtype:
        copy_rows(stage, value.data, value.shape[0], value.row_bytes, value.step)
        done = value.shape[0] * value.row_bytes
    else:
        for row in range(value.shape[0]):
            offset = 0
            while offset < value.row_bytes:
                source = value.data + row * value.step + offset
                if not cast(stage + done, write.target.dtype, source, value.dtype):
                    return False
                offset += itemsize(value.dtype)
                done += wanted_size
    while done < write.size:
        memcpy(stage + done, stage, min(done, write.size - done))
        done *= 2
    return True
