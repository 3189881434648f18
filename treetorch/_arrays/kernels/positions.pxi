# An index as a private copy that is known to be in range, whatever happens to the original.

@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Positions:
    cdef int64_t* rows
    cdef int64_t count, known  # the rows past `count` are the next batch's, for prefetching
    cdef bint is_run  # of consecutive rows
    # Among shards: the one that has each row, its position there, and room for its address.
    cdef int64_t* shards
    cdef int64_t* own_rows
    cdef const char** addresses
    cdef object bounds

    def __dealloc__(self):
        free(self.rows)
        free(self.shards)

    cdef bint find_shards(self, bounds, int64_t count) except -1:
        """The caller checks `own_rows`. The leaves of a tree share their bounds, and this work."""
        cdef Layout layout
        cdef int64_t place
        if not (locate(bounds, &layout) and layout.dtype == INT64 and layout.ndim == 1):
            return False
        if not (layout.step == sizeof(int64_t) and layout.shape[0] - 1 == count > 0):
            return False
        if bounds is self.bounds:
            return True
        if self.shards == NULL:
            self.shards = <int64_t*>reserve(self.count * (2 * sizeof(int64_t) + sizeof(char*)))
            self.own_rows = self.shards + self.count
            self.addresses = <const char**>(self.own_rows + self.count)
        starts = <const int64_t*>layout.data
        search(self.shards, self.rows, self.count, starts, count)
        for place in range(self.count):
            self.own_rows[place] = self.rows[place] - starts[self.shards[place]]
        self.bounds = bounds
        return True


cdef void search(
    int64_t* runs, const int64_t* places, int64_t count, const int64_t* starts, int64_t left
) noexcept:
    """For each place, the last of the first `left` starts that is not beyond it."""
    cdef int64_t place, half
    memset(runs, 0, count * sizeof(int64_t))
    while left > 1:  # all searches advance together, so that none waits for its own last step
        half = left // 2
        for place in range(count):
            runs[place] += half * (starts[runs[place] + half] <= places[place])
        left -= half


def runs_of(places, starts):
    cdef Layout given, bounds, result
    if not (is_vector(places, &given) and is_vector(starts, &bounds)):
        return None
    result = given
    runs = new_array(&result, places)
    if runs is not None:
        search(
            <int64_t*>result.data, <const int64_t*>given.data, given.shape[0],
            <const int64_t*>bounds.data, bounds.shape[0],
        )
    return runs


cdef Positions read_positions(idx, int64_t total, int64_t start=0, int64_t stop=INT64_MAX):
    """`idx[start:stop]`, or None unless those are integers within `total` rows.

    `idx` is a range, a list or a vector.
    """
    cdef Layout layout
    cdef Number number
    cdef int64_t length, place, row, first = 0, step = 0, vector_step = 0
    cdef bint is_range = type(idx) is range, is_list = type(idx) is list
    if is_range:
        idx = idx[start:stop]
        if idx and not (0 <= idx[0] < total and 0 <= idx[-1] < total):
            return None
        start, stop = 0, len(idx)
        first, step = idx[0] if idx else 0, idx.step if stop > 1 else 1
    cdef Positions positions = Positions.__new__(Positions)
    if is_range or is_list:
        length = len(idx)
    elif locate(idx, &layout) and layout.dtype == INT64 and layout.ndim == 1:
        length, vector_step = layout.shape[0], layout.step
    else:
        return None
    positions.count = min(stop, length) - start
    if start < 0 or positions.count < 0 or positions.count > MAX_COPY // 8:
        return None
    positions.known = min(positions.count + PREFETCHED_ROWS, length - start)
    positions.rows = <int64_t*>reserve(positions.known * sizeof(int64_t))
    positions.is_run = step == 1
    cdef int64_t* rows = positions.rows
    cdef const char* vector = layout.data + start * vector_step
    cdef uint64_t highest = 0
    if vector_step == sizeof(int64_t):  # the usual case, in a loop that the compiler can vectorise
        memcpy(rows, vector, positions.known * sizeof(int64_t))
        for place in range(positions.known):
            highest |= rows[place] | (total - 1 - rows[place])
        if highest >> 63 == 0:
            return positions
        highest = 0
    for place in range(positions.known):
        if is_range:
            row = first + place * step
        elif not is_list:
            memcpy(&row, vector + place * vector_step, sizeof(int64_t))
        elif read_number((<list>idx)[start + place], &number) == INT64:
            row = number.whole
        else:
            return None
        rows[place] = row = row + (total & row >> 63)  # a negative one counts from the end
        highest = max(highest, <uint64_t>row)
    return positions if highest < <uint64_t>max(total, 0) or not positions.known else None
