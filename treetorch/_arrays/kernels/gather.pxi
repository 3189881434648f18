cdef object Column = ColumnClass


def gather(list leaves, idx, int64_t total):
    declined = []
    return gather_span(leaves, idx, total, 0, INT64_MAX, True, declined), declined


@cython.final
cdef class Batches:
    """`gather` from each bound to the next, or without `idx` the views between them.

    `finish(attempt, start, stop)` fills in the leaves that were declined, and `build(structure,
    leaves)` makes the batch. The new tensors cannot grow, since such ones are quicker to make.
    """

    cdef list leaves, declined
    cdef object idx, bounds, finish, build, structure
    cdef int64_t total, stop

    def __init__(self, list leaves, idx, int64_t total, bounds, finish, build, structure):
        self.leaves, self.idx, self.total, self.bounds = leaves, idx, total, iter(bounds)
        self.finish, self.build, self.structure = finish, build, structure
        self.declined, self.stop = [], next(self.bounds)

    def __iter__(self):
        return self

    def __next__(self):
        cdef int64_t start = self.stop
        self.stop = next(self.bounds)
        declined, idx = self.declined, slice(start, self.stop) if self.idx is None else self.idx
        results = gather_span(self.leaves, idx, self.total, start, self.stop, False, declined)
        if declined:
            self.declined = []
            self.finish((results, declined), start, self.stop)
        batch = self.build(self.structure, results)
        prefetch_queued()
        return batch


cdef list gather_span(
    list leaves, idx, int64_t total, int64_t start, int64_t stop, bint can_grow, list declined
):
    cdef Layout source
    cdef Positions positions = None
    cdef Py_ssize_t place
    cdef bint is_basic = type(idx) is int or type(idx) is slice, is_possible = not is_intercepted()
    if is_possible and not is_basic:
        total = rows_of_first_array(leaves) if total < 0 else total
        positions = read_positions(idx, total, start, stop)
        is_possible = positions is not None
    results = [None] * len(leaves)
    for place in range(len(results)):
        leaf, result = leaves[place], None
        if not is_possible:
            pass
        elif locate(leaf, &source) and source.ndim:
            total = source.shape[0] if total < 0 else total
            if source.shape[0] != total:
                pass
            elif is_basic:
                result = view_of(leaf, idx)
            else:
                size = bytes_in(positions.count, &source)
                if not is_long(size, size, SHORT_GATHER):
                    result = gather_leaf(leaf, &source, positions, can_grow)
        elif type(leaf) is ShardTable and not is_basic:  # however long: torch would copy it twice
            if locate_sharded_rows(leaf, &source, positions):
                result = gather_leaf(leaf.model[0], &source, positions, can_grow)
        elif type(leaf) is Column and not is_basic:
            result = gather_entries(leaf, total, positions)
        if result is None:
            declined.append(place)
        results[place] = result
    return results


cdef gather_entries(column, int64_t total, Positions positions):
    """Those entries of a column. It declines any but text, numbers and None, which need no copy."""
    cdef list entries = [None] * positions.count
    cdef int64_t place
    cdef PyTypeObject* known = Py_TYPE(None)
    if PySequence_Fast_GET_SIZE(column) != total:
        return None
    cdef PyObject** items = PySequence_Fast_ITEMS(column)
    for place in range(positions.count):  # the misses of the cache then overlap
        prefetch(items[positions.rows[place]])
    for place in range(positions.count):
        entries[place] = <object>items[positions.rows[place]]
    for entry in entries:
        if Py_TYPE(entry) != known and entry is not None:
            if type(entry) not in SCALAR_TYPES:
                return None
            known = Py_TYPE(entry)
    return Column(entries)


cdef view_of(leaf, idx):
    try:
        return leaf[idx]
    except (IndexError, OverflowError, RuntimeError, TypeError, ValueError):
        return None


cdef int64_t rows_of_first_array(list leaves) except -1:
    cdef Layout layout
    for leaf in leaves:
        if locate(leaf, &layout):
            return layout.shape[0]
        if type(leaf) is ShardTable:
            return leaf.count
    return 0


cdef gather_leaf(leaf, Layout* source, Positions positions, bint can_grow):
    cdef Layout result = source[0]
    result.shape[0] = positions.count
    cdef bint is_block = exchange != NULL and type(leaf) is Tensor and not can_grow
    if is_block and bytes_in(positions.count, source) <= MAX_COPY:
        block = new_block(&result)
        gather_rows(result.data, source, positions)
        prefetch_queued()
        tensor = adopt(block)
        prefetch_queued()
        return tensor
    new = new_tensor(&result) if type(leaf) is Tensor else new_array(&result, leaf)
    if new is not None:
        gather_rows(result.data, source, positions)
    return new


cdef tuple declined_all(list leaves):
    return [None] * len(leaves), range(len(leaves))
