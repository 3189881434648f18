# Filling packs, and numbering their tokens. `_views/packs.py` has the plain forms.

cdef packed_segments(
    Segment* pieces, const Layout* cuts, const Layout* packs, Layout* result, tuple padding
):
    """`packs` has the number of pieces of each. A piece must be as long as its cut."""
    cdef bytes fill = padding[0]
    cdef int64_t length = padding[2], row_bytes = result.row_bytes
    if len(fill) != itemsize(result.dtype) or length < 0:
        return None
    result.shape[0] = length
    stack_on(result, packs.shape[0])
    new = new_tensor(result)
    if new is None:
        return None
    cdef const char* item = fill
    cdef int item_size = len(fill)
    state = free_gil(may_be_slow(bytes_in(packs.shape[0], result), result))
    do_all_fit = fill_packs(result, pieces, cuts, packs, row_bytes, item, item_size)
    take_gil(state)
    return new if do_all_fit else None


cdef bint fill_packs(
    const Layout* result, const Segment* pieces, const Layout* cuts, const Layout* packs,
    int64_t row_bytes, const char* item, int item_size,
) noexcept nogil:
    cdef int64_t pack, piece = 0, stop, end, size, length = result.shape[1]
    for pack in range(packs.shape[0]):
        target, end = result.data + pack * result.row_bytes, 0
        stop = end_of_pack(packs, pack, cuts, piece)
        if stop < 0:
            return False
        while piece < stop:
            size = size_of_piece(cuts, piece, length - end)
            if size != pieces[piece].length:
                return False
            copy_segment(target + end * row_bytes, &pieces[piece], row_bytes)
            piece, end = piece + 1, end + size
        repeat(target + end * row_bytes, (length - end) * row_bytes, item, item_size)
    return True


def number_pieces(cuts, counts, int64_t length):
    cdef Layout pieces, packs, positions, segments
    if is_intercepted() or not is_vector(counts, &packs) or length < 0:
        return None
    if not (is_numpy(cuts) and locate_cuts(cuts, &pieces, len(cuts))):
        return None
    positions.dtype, positions.ndim, positions.shape[0] = INT64, 2, packs.shape[0]
    positions.shape[1] = length
    segments = positions
    new_positions, new_segments = new_tensor(&positions), new_tensor(&segments)
    if new_positions is None or new_segments is None:
        return None
    cdef int64_t pack, piece = 0, first, stop, end, size
    for pack in range(packs.shape[0]):
        own_positions = <int64_t*>positions.data + pack * length
        own_segments = <int64_t*>segments.data + pack * length
        first, stop, end = piece, end_of_pack(&packs, pack, &pieces, piece), 0
        if stop < 0:
            return None
        while piece < stop:
            size = size_of_piece(&pieces, piece, length - end)
            if size < 0:
                return None
            number_span(own_positions + end, own_segments + end, size, piece - first + 1)
            piece, end = piece + 1, end + size
        number_span(own_positions + end, own_segments + end, length - end, 0)
    return new_positions, new_segments


cdef inline int64_t end_of_pack(
    const Layout* packs, int64_t pack, const Layout* cuts, int64_t first
) noexcept nogil:
    """The number of the piece after the pack's last, or -1 if there are not as many."""
    cdef int64_t count = (<const int64_t*>packs.data)[pack]
    return first + count if 0 <= count <= cuts.shape[0] - first else -1


cdef inline int64_t size_of_piece(const Layout* cuts, int64_t piece, int64_t room) noexcept nogil:
    """The length of that piece, or -1 if it does not fit in the `room`."""
    cdef int64_t cut[2]
    memcpy(cut, cuts.data + piece * cuts.step, sizeof(cut))
    return cut[1] - cut[0] if 0 <= cut[0] <= cut[1] and cut[1] - cut[0] <= room else -1


cdef inline void number_span(
    int64_t* positions, int64_t* segments, int64_t size, int64_t number
) noexcept:
    cdef int64_t place
    for place in range(size):
        positions[place] = place
    for place in range(size):
        segments[place] = number
