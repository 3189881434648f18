cdef struct Segment:
    const char* data
    int64_t length, step


def gather_segments(source, idx, tuple padding, cuts, counts):
    cdef bint is_sharded = type(source) is ShardTable
    cdef Layout values, offsets, bounds, packs
    cdef Shard alone[2]
    cdef const Shard* shards = alone
    cdef LocatedShards located
    if is_intercepted():
        return None
    model_values, model_offsets = source.model if is_sharded else source
    total = source.count if is_sharded else rows_of_first_array([model_offsets]) - 1
    cdef Positions positions = read_positions(idx, total)
    if positions is None:
        return None
    if is_sharded:
        located = located_shards(source, positions)
        if located is None or len(located.arrays) != 2 * located.count:
            return None
        shards, values, offsets = located.shards, located.models[0], located.models[1]
    elif locate(model_values, &values) and locate(model_offsets, &offsets):
        alone[0], alone[1] = shard_of(&values), shard_of(&offsets)
    else:
        return None
    if not (values.ndim and offsets.dtype == INT64 and offsets.ndim == 1):
        return None
    if not locate_cuts(WHOLE_ROWS if cuts is None else cuts, &bounds, positions.count):
        return None
    if counts is not None and (padding is None or not is_vector(counts, &packs)):
        return None
    segments = <Segment*>reserve(positions.count * sizeof(Segment))
    try:
        if not locate_segments(segments, shards, values.row_bytes, positions, &bounds):
            return None
        if counts is not None:
            return packed_segments(segments, &bounds, &packs, &values, padding)
        if padding is not None:
            return padded_segments(segments, positions.count, &values, padding)
        return joined_segments(segments, positions.count, &values, model_values)
    finally:
        free(segments)


cdef bint locate_cuts(cuts, Layout* layout, int64_t count) except -1:
    """A start and a stop for each row, or one pair for all."""
    if not (is_numpy(cuts) and locate(cuts, layout) and layout.dtype == INT64):
        return False
    if layout.shape[0] == 1:
        layout.shape[0], layout.step = count, 0
    return layout.ndim == 2 and layout.shape[1] == 2 and layout.shape[0] == count


cdef inline int64_t clamped(int64_t bound, int64_t length) noexcept:
    """The bound of a slice, brought within `length` as Python does it."""
    return max(bound + length, 0) if bound < 0 else min(bound, length)


cdef bint locate_segments(
    Segment* found, const Shard* shards, int64_t row_bytes, Positions positions, const Layout* cuts
) noexcept:
    """Each offset is read once, and checked: the array may be a file that others write to."""
    cdef int64_t place, row, start, stop, length
    cdef int64_t cut[2]
    cdef bint is_sharded = positions.shards != NULL
    for place in range(positions.count):  # the misses of the cache then overlap
        offsets = &shards[2 * positions.shards[place] + 1 if is_sharded else 1]
        row = positions.own_rows[place] if is_sharded else positions.rows[place]
        prefetch(offsets.data + row * offsets.step)
    for place in range(positions.count):
        values = &shards[2 * positions.shards[place] if is_sharded else 0]
        offsets, row = values + 1, positions.own_rows[place] if is_sharded else positions.rows[place]
        if not 0 <= row < offsets.rows - 1:
            return False
        memcpy(&start, offsets.data + row * offsets.step, sizeof(int64_t))
        memcpy(&stop, offsets.data + (row + 1) * offsets.step, sizeof(int64_t))
        if not 0 <= start <= stop <= values.rows:
            return False
        memcpy(cut, cuts.data + place * cuts.step, sizeof(cut))
        length = stop - start
        stop = start + clamped(cut[1], length)
        start = min(start + clamped(cut[0], length), stop)
        found[place] = Segment(values.data + start * values.step, stop - start, values.step)
        prefetch_row(found[place].data, min(stop - start, PREFETCHED_BYTES) * row_bytes)
    return True


cdef joined_segments(Segment* segments, int64_t count, Layout* values, model):
    cdef Layout offsets
    cdef int64_t place, end = 0
    offsets.dtype, offsets.ndim, offsets.shape[0], values.shape[0] = INT64, 1, count + 1, 0
    for place in range(count):
        if segments[place].length > INT64_MAX - values.shape[0]:
            return None
        values.shape[0] += segments[place].length
    if type(model) is Tensor:
        new_values, new_offsets = new_tensor(values), new_tensor(&offsets)
    else:
        new_values, new_offsets = new_array(values, model), new_array(&offsets, NO_OFFSETS)
    if new_values is None or new_offsets is None:
        return None
    (<int64_t*>offsets.data)[0] = 0
    state = free_gil(may_be_slow(bytes_in(values.shape[0], values), values))
    for place in range(count):
        copy_segment(values.data + end * values.row_bytes, &segments[place], values.row_bytes)
        end += segments[place].length
        (<int64_t*>offsets.data)[place + 1] = end
    take_gil(state)
    return new_values, new_offsets


cdef padded_segments(Segment* segments, int64_t count, Layout* result, tuple padding):
    cdef bytes fill = padding[0]
    cdef int64_t multiple = padding[1], width = padding[2]
    cdef bint on_left = padding[3] is True
    cdef int64_t place, size, gap, longest = 0, row_bytes = result.row_bytes
    cdef char* target
    cdef const char* item = fill
    cdef int item_size = itemsize(result.dtype)
    for place in range(count):
        longest = max(longest, segments[place].length)
    if len(fill) != item_size or not 0 < multiple <= INT64_MAX - longest:
        return None
    result.shape[0] = width = (longest + multiple - 1) // multiple * multiple if width < 0 else width
    stack_on(result, count)
    new = new_tensor(result) if longest <= width else None
    if new is None:
        return None
    state = free_gil(may_be_slow(bytes_in(count, result), result))
    for place in range(count):
        target, size = result.data + place * result.row_bytes, segments[place].length * row_bytes
        gap = result.row_bytes - size
        repeat(target if on_left else target + size, gap, item, item_size)
        copy_segment(target + on_left * gap, &segments[place], row_bytes)
    take_gil(state)
    return new


cdef inline void copy_segment(
    char* target, const Segment* segment, int64_t row_bytes
) noexcept nogil:
    if row_bytes:
        copy_rows(target, segment.data, segment.length, row_bytes, segment.step)


cdef inline void repeat(char* target, int64_t total, const char* item, int64_t size) noexcept nogil:
    copy_row(target, item, min(size, total))
    while size < total:
        memcpy(target + size, target, min(size, total - size))
        size *= 2


cdef object NO_OFFSETS = numpy.empty(0, numpy.int64)
cdef object WHOLE_ROWS = numpy.array([[0, INT64_MAX]], numpy.int64)
