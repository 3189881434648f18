def gather(list leaves, idx, int64_t total, int64_t start, int64_t stop, bint can_grow):
    if is_intercepted():
        return declined_all(leaves)
    cdef Layout source
    cdef Positions positions = None
    cdef bint is_basic = type(idx) is int or type(idx) is slice
    if not is_basic:
        total = rows_of_first_array(leaves) if total < 0 else total
        positions = read_positions(idx, total, start, stop)
        if positions is None:
            return declined_all(leaves)
    results, declined = [], []
    for leaf in leaves:
        result = None
        if locate(leaf, &source) and source.ndim:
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
        if result is None:
            declined.append(len(results))
        results.append(result)
    return results, declined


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
    if type(leaf) is Tensor and not can_grow and bytes_in(positions.count, source) <= MAX_COPY:
        block = new_block(&result)
        copy_rows_at(result.data, source, positions)
        return adopt(block)
    new = new_tensor(&result) if type(leaf) is Tensor else new_array(&result, leaf)
    if new is not None:
        copy_rows_at(result.data, source, positions)
    return new


cdef tuple declined_all(list leaves):
    return [None] * len(leaves), range(len(leaves))
