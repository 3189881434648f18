# Laying columns side by side. `_arrays/matrix.py` has the plain form.

cdef enum:
    # The rows that are written while a few columns are read stay in the cache until all are done.
    TILE_BYTES = 1 << 18
    SQUARE = 4


def interleave(list columns, matrix):
    cdef Layout target, source
    if not (is_numpy(matrix) and locate(matrix, &target) and target.ndim == 2):
        return False
    cdef int64_t place, width = target.shape[1]
    cdef int size = itemsize(target.dtype)
    if width != len(columns) or size not in (4, 8) or not cnp.PyArray_ISCARRAY(matrix):
        return False
    cdef tuple held = tuple(columns)
    cdef const char** starts = <const char**>reserve(width * sizeof(char*))
    try:
        for place in range(width):
            if not (is_numpy(held[place]) and locate(held[place], &source) and source.ndim == 1):
                return False
            if (source.dtype, source.shape[0], source.step) != (target.dtype, target.shape[0], size):
                return False
            starts[place] = source.data
        state = free_gil(may_be_slow(bytes_in(target.shape[0], &target), &target))
        if size == 4:
            interleave_tiles(<uint32_t*>target.data, starts, target.shape[0], width)
        else:
            interleave_tiles(<uint64_t*>target.data, starts, target.shape[0], width)
        take_gil(state)
        return True
    finally:
        free(starts)


ctypedef fused item:
    uint32_t
    uint64_t


cdef void interleave_tiles(item* target, const char** columns, int64_t rows, int64_t width) noexcept nogil:
    cdef int64_t height = max(TILE_BYTES // max(width * <int64_t>sizeof(item), 1) // 64 * 64, 64)
    cdef int64_t top = 0, bottom, left, row, column
    while top < rows:
        bottom, left = min(top + height, rows), 0
        while left + SQUARE <= width:
            row = top
            while row + SQUARE <= bottom:
                turn_square(target + row * width + left, columns + left, row, width)
                row += SQUARE
            for column in range(left, left + SQUARE):
                copy_down(target + column, columns[column], row, bottom, width)
            left += SQUARE
        for column in range(left, width):
            copy_down(target + column, columns[column], top, bottom, width)
        top = bottom


cdef inline void turn_square(item* target, const char** columns, int64_t top, int64_t width) noexcept nogil:
    """The compiler makes a few vector instructions of it."""
    cdef item square[SQUARE][SQUARE]
    cdef item turned[SQUARE]
    cdef int row, column
    for column in range(SQUARE):
        memcpy(square[column], columns[column] + top * sizeof(item), sizeof(turned))
    for row in range(SQUARE):
        for column in range(SQUARE):
            turned[column] = square[column][row]
        memcpy(target + row * width, turned, sizeof(turned))


cdef inline void copy_down(item* target, const char* column, int64_t top, int64_t bottom, int64_t width) noexcept nogil:
    cdef int64_t row
    for row in range(top, bottom):
        memcpy(target + row * width, column + row * sizeof(item), sizeof(item))
