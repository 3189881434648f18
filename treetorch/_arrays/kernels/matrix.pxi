# Laying columns side by side. `_arrays/matrix.py` has the plain form.

cdef enum:
    TILE_ROWS = 512  # they stay in the cache while one strip of columns after another is written
    STRIP = 4

ctypedef fused item:
    uint32_t
    uint64_t


def interleave(list columns, matrix):
    cdef Layout target, source
    cdef tuple held = tuple(columns)
    if not (is_numpy(matrix) and locate(matrix, &target) and target.ndim == 2):
        return False
    cdef int64_t place, top, rows = target.shape[0], width = target.shape[1]
    cdef int size = itemsize(target.dtype)
    if width != len(held) or size not in (4, 8) or not cnp.PyArray_ISCARRAY(matrix):
        return False
    cdef const char** starts = <const char**>reserve(width * sizeof(char*))
    try:
        for place in range(width):
            if not (is_numpy(held[place]) and locate(held[place], &source) and source.ndim == 1):
                return False
            if source.dtype != target.dtype or source.shape[0] != rows or source.step != size:
                return False
            starts[place] = source.data
        state = free_gil(may_be_slow(bytes_in(rows, &target), &target))
        for place in range((rows + TILE_ROWS - 1) // TILE_ROWS):
            top = place * TILE_ROWS
            if size == 4:
                fill_tile(<uint32_t*>target.data, starts, width, top, min(top + TILE_ROWS, rows))
            else:
                fill_tile(<uint64_t*>target.data, starts, width, top, min(top + TILE_ROWS, rows))
        take_gil(state)
        return True
    finally:
        free(starts)


cdef void fill_tile(
    item* target, const char** columns, int64_t width, int64_t top, int64_t bottom
) noexcept nogil:
    cdef int64_t strip, square, row, column, left, first
    cdef int64_t right = width - width % STRIP, last = bottom - (bottom - top) % STRIP
    for strip in range(right // STRIP):
        for square in range((last - top) // STRIP):
            left, row = strip * STRIP, top + square * STRIP
            if row * sizeof(item) % CACHE_LINE == 0:
                for column in range(left + STRIP, min(left + 2 * STRIP, width)):
                    prefetch(columns[column] + row * sizeof(item))
            turn_square(target + row * width + left, columns + left, row, width)
    for column in range(width):
        first = last if column < right else top
        for row in range(first, bottom):
            memcpy(&target[row * width + column], columns[column] + row * sizeof(item), sizeof(item))


cdef inline void turn_square(
    item* target, const char** columns, int64_t top, int64_t width
) noexcept nogil:
    """Transpose one square of the columns. The compiler makes a few vector instructions of it."""
    cdef item square[STRIP][STRIP]
    cdef item turned[STRIP]
    cdef int row, column
    for column in range(STRIP):
        memcpy(square[column], columns[column] + top * sizeof(item), sizeof(turned))
    for row in range(STRIP):
        for column in range(STRIP):
            turned[column] = square[column][row]
        memcpy(target + row * width, turned, sizeof(turned))
