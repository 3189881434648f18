# New arrays, and copying rows.

cdef enum:
    CACHE_LINE = 64
    PREFETCHED_ROWS = 32
    PREFETCHED_LONG_ROWS = 8
    PREFETCHED_ARRAYS = 4
    PREFETCHED_BYTES = 256
    QUEUED_LINES = 128
    LINES_AT_ONCE = 12

cdef struct Block:
    dlpack.Managed managed
    int64_t shape[MAX_DIMENSIONS + 1]
    int64_t strides[MAX_DIMENSIONS + 1]

cdef object empty_strided = torch_private.empty_strided_cpu
cdef object get_num_threads = torch.get_num_threads


cdef inline bint is_long(double size, double total, int64_t limit) except -1:
    """Whether torch should make copies of `size` bytes, which come to `total`.

    From `limit` on, a call of torch costs little beside a copy. It has threads.
    """
    return size > limit and (total > MAX_COPY or get_num_threads() > 1)


cdef inline bint may_be_slow(double size, const Layout* source) noexcept:
    return size >= LARGE_COPY or source.may_be_mapped


cdef inline PyThreadState* free_gil(bint is_slow) noexcept:
    """Let other threads run until `take_gil`. A quick copy keeps it, or it might wait to get it."""
    return PyEval_SaveThread() if is_slow else NULL


cdef inline void take_gil(PyThreadState* state) noexcept:
    if state != NULL:
        PyEval_RestoreThread(state)


cdef new_tensor(Layout* layout):
    """A tensor of that shape and dtype, at which the layout then points. None if too large."""
    cdef int64_t strides[MAX_DIMENSIONS + 1]
    if empty_strided is None:
        return None
    set_strides(layout, strides)
    cdef bint was_collecting = PyGC_Disable()
    try:
        shape = as_tuple(layout.shape, layout.ndim)
        tensor = empty_strided(shape, as_tuple(strides, layout.ndim), TORCH_DTYPES[layout.dtype])
    except RuntimeError:
        return None
    finally:
        if was_collecting:
            PyGC_Enable()
    point_at(tensor, layout)
    return tensor


cdef allocated(Layout* layout, allocate):
    """`new_tensor`, if there is an `allocate` and it has one. That runs Python code."""
    if allocate is None:
        return None
    tensor = allocate(as_tuple(layout.shape, layout.ndim), TORCH_DTYPES[layout.dtype])
    if tensor is not None:
        point_at(tensor, layout)
    return tensor


cdef point_at(tensor, Layout* layout):
    layout.data = <char*><size_t>data_ptr(tensor)
    set_row_bytes(layout)


cdef new_array(Layout* layout, cnp.ndarray model):
    """`new_tensor` for NumPy, where `model` has the layout's dtype."""
    cdef cnp.npy_intp shape[MAX_DIMENSIONS + 1]
    for axis in range(layout.ndim):
        shape[axis] = layout.shape[axis]
    cdef cnp.ndarray array
    try:
        array = cnp.PyArray_EMPTY(layout.ndim, shape, cnp.PyArray_TYPE(model), False)
    except (MemoryError, ValueError):
        return None
    layout.data = cnp.PyArray_BYTES(array)
    set_row_bytes(layout)
    return array


cdef Block* new_block(Layout* layout) except NULL:
    """Memory for a tensor that takes a third of the time to make, but cannot grow."""
    set_row_bytes(layout)
    block = <Block*>reserve(sizeof(Block) + CACHE_LINE + layout.shape[0] * layout.row_bytes)
    layout.data = <char*>(block + 1)
    layout.data += -<size_t>layout.data % CACHE_LINE
    memcpy(block.shape, layout.shape, sizeof(layout.shape))
    set_strides(layout, block.strides)
    block.managed = dlpack.Managed(
        dlpack.MAJOR_VERSION, dlpack.MINOR_VERSION, NULL, release, 0,
        dlpack.Description(
            layout.data, dlpack.CPU, 0, layout.ndim, layout.dtype >> 8, layout.dtype & 255, 1,
            &block.shape[0], &block.strides[0], 0,
        ),
    )
    return block


cdef adopt(Block* block):
    cdef PyObject* owned
    exchange.adopt(&block.managed, &owned)
    tensor = <object>owned
    Py_DECREF(tensor)
    return tensor


cdef void release(dlpack.Managed* managed) noexcept nogil:
    free(managed)


cdef void* reserve(size_t size) except NULL:
    memory = malloc(size or 1)
    if memory == NULL:
        raise MemoryError
    return memory


cdef void set_strides(const Layout* layout, int64_t* strides) noexcept:
    cdef int64_t stride = 1
    for axis in range(layout.ndim - 1, -1, -1):
        strides[axis] = stride
        stride *= max(layout.shape[axis], 1)


cdef tuple as_tuple(const int64_t* numbers, int count):
    filled = PyTuple_New(count)
    for place in range(count):
        number = <object>numbers[place]
        Py_INCREF(number)
        PyTuple_SET_ITEM(filled, place, number)
    return filled


cdef inline void stack_on(Layout* layout, int64_t count) noexcept:
    """Give the layout a new first dimension."""
    memmove(&layout.shape[1], layout.shape, layout.ndim * sizeof(int64_t))
    layout.shape[0] = count
    layout.ndim += 1


cdef inline void copy_row(char* target, const char* source, int64_t size) noexcept nogil:
    # With a constant size, the compiler needs no call.
    if size == 4:
        memcpy(target, source, 4)
    elif size == 8:
        memcpy(target, source, 8)
    elif size == 1:
        target[0] = source[0]
    elif size:
        memcpy(target, source, size)


cdef inline void copy_rows(
    char* target, const char* source, int64_t count, int64_t size, int64_t step
) noexcept nogil:
    if step == size:
        copy_row(target, source, count * size)
    else:
        for row in range(count):
            copy_row(target + row * size, source + row * step, size)


cdef inline void prefetch_row(const char* row, int64_t size) noexcept nogil:
    cdef int64_t line, reach = min(size, PREFETCHED_BYTES)
    for line in range((reach + CACHE_LINE - 1) // CACHE_LINE):
        prefetch_far(row + line * CACHE_LINE)
    prefetch_far(row + reach - 1)


# A core waits for only a dozen cache lines at a time, and a further prefetch stalls it. So the first
# lines of the next batch are asked for a few at a time, while this one's tensors are being made.
# An address that is out of date by then does no harm.
cdef const char* queue[QUEUED_LINES]
cdef size_t queue_start = 0, queue_end = 0


cdef inline void enqueue(const char* row, int64_t size) noexcept:
    global queue_end
    row, size = row - <size_t>row % CACHE_LINE, size + <size_t>row % CACHE_LINE
    while size > 0 and queue_end - queue_start < QUEUED_LINES:
        queue[queue_end % QUEUED_LINES] = row
        row, size, queue_end = row + CACHE_LINE, size - CACHE_LINE, queue_end + 1


cdef inline void prefetch_queued() noexcept:
    global queue_start
    cdef size_t stop = min(queue_start + LINES_AT_ONCE, queue_end)
    while queue_start < stop:
        prefetch(queue[queue_start % QUEUED_LINES])
        queue_start += 1


cdef void gather_rows(char* target, const Layout* source, Positions positions) noexcept:
    cdef int64_t place
    state = free_gil(may_be_slow(bytes_in(positions.count, source), source))
    copy_rows_at(target, source, positions)
    take_gil(state)  # all threads share the queue
    if source.data != NULL and not positions.is_run and source.row_bytes <= 2 * CACHE_LINE:
        for place in range(positions.count, positions.known):
            enqueue(source.data + positions.rows[place] * source.step, source.row_bytes)


cdef inline void copy_rows_at(
    char* target, const Layout* source, Positions positions
) noexcept nogil:
    """From a source without data, the rows come from the `addresses` of the positions."""
    cdef const int64_t* rows = positions.rows
    cdef const char* data = source.data
    cdef int64_t place, size = source.row_bytes, step = source.step, count = positions.count
    if size == 0 or count == 0:
        return
    if data == NULL:
        for place in range(-PREFETCHED_ROWS, count):
            if place + PREFETCHED_ROWS < count:
                prefetch_row(positions.addresses[place + PREFETCHED_ROWS], size)
            if place >= 0:
                copy_row(target + place * size, positions.addresses[place], size)
    elif positions.is_run:
        copy_rows(target, data + rows[0] * step, count, size, step)
    elif size > 2 * CACHE_LINE:
        for place in range(-PREFETCHED_LONG_ROWS, count):
            if place + PREFETCHED_LONG_ROWS < positions.known:
                prefetch_row(data + rows[place + PREFETCHED_LONG_ROWS] * step, size)
            if place >= 0:
                memcpy(target + place * size, data + rows[place] * step, size)
    elif size > 64:
        copy_short_rows_at(target, source, positions, size, 64)
    elif size > 32:
        copy_short_rows_at(target, source, positions, size, 32)
    elif size > 16:
        copy_short_rows_at(target, source, positions, size, 16)
    elif size > 8:
        copy_short_rows_at(target, source, positions, size, 8)
    elif size == 8:
        copy_short_rows_at(target, source, positions, 8, 8)
    elif size == 4:
        copy_short_rows_at(target, source, positions, 4, 4)
    elif size > 4:
        copy_short_rows_at(target, source, positions, size, 4)
    elif size >= 2:
        copy_short_rows_at(target, source, positions, size, 2)
    else:
        copy_short_rows_at(target, source, positions, 1, 1)


cdef inline void copy_short_rows_at(
    char* target, const Layout* source, Positions positions, int64_t size, int64_t piece
) noexcept nogil:
    """A row is its first and its last `piece` bytes. That is a constant, so they need no call."""
    cdef const int64_t* rows = positions.rows
    cdef const char* data = source.data
    cdef int64_t place, step = source.step, count = positions.count
    cdef int64_t ahead = min(PREFETCHED_ROWS, count)
    for place in range(ahead):
        prefetch_short_row(data + rows[place] * step, size, piece)
    for place in range(count):
        if place + ahead < count:
            prefetch_short_row(data + rows[place + ahead] * step, size, piece)
        row = data + rows[place] * step
        memcpy(target, row, piece)
        memcpy(target + size - piece, row + size - piece, piece)
        target += size


cdef inline void prefetch_short_row(const char* row, int64_t size, int64_t piece) noexcept nogil:
    prefetch(row)
    if piece == CACHE_LINE:
        prefetch(row + CACHE_LINE)
    if size > 8:
        prefetch(row + size - 1)
