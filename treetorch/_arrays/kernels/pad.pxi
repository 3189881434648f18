cdef enum:
    MAX_NESTED_NUMBERS = 1 << 20


@cython.final
cdef class Sequences:
    cdef list sequences
    cdef Layout model
    cdef readonly list lengths
    cdef readonly object dtype
    cdef readonly int ndim

    def padded(self, int64_t width, fill, bint on_left):
        cdef Layout layout, blank = self.model, result = self.model
        cdef char* target
        cdef int64_t length, gap, row_bytes = self.model.row_bytes
        blank.shape[0] = result.shape[0] = width
        stack_on(&result, len(self.sequences))
        filling, new = new_tensor(&blank), new_tensor(&result)
        if filling is None or new is None:
            return None
        filling.fill_(fill)  # torch knows how to write it in every dtype
        for place in range(result.shape[0]):
            sequence, length = self.sequences[place], self.lengths[place]
            if not 0 <= length <= width:
                return None
            target, gap = result.data + place * result.row_bytes, (width - length) * row_bytes
            copy_row(target if on_left else target + length * row_bytes, blank.data, gap)
            target += on_left * gap
            if type(sequence) is list:
                if len(sequence) != length or put_numbers(target, sequence, &self.model, 0) == NULL:
                    return None
            elif locate(sequence, &layout) and have_like_rows(&layout, &self.model):
                if layout.shape[0] != length:
                    return None
                state = free_gil(may_be_slow(bytes_in(length, &layout), &layout))
                copy_rows(target, layout.data, length, row_bytes, layout.step)
                take_gil(state)
            else:
                return None
        return new


def measure(list sequences):
    if is_intercepted():
        return None
    cdef Sequences measured = Sequences.__new__(Sequences)
    sequences = measured.sequences = sequences[:]
    if type(sequences[0]) is list:
        measured.lengths = measure_lists(sequences, &measured.model)
    else:
        measured.lengths = measure_arrays(sequences, &measured.model)
    if measured.lengths is None:
        return None
    measured.dtype, measured.ndim = TORCH_DTYPES[measured.model.dtype], measured.model.ndim
    return measured


cdef list measure_arrays(list arrays, Layout* model):
    cdef Layout layout
    cdef int64_t longest = 0
    if not (locate(arrays[0], model) and model.ndim):
        return None
    lengths = []
    for array in arrays:
        if not (locate(array, &layout) and have_like_rows(&layout, model)):
            return None
        lengths.append(layout.shape[0])
        longest = max(longest, layout.shape[0])
    return None if are_long(bytes_in(longest, model) * len(arrays), len(arrays)) else lengths


cdef list measure_lists(list lists, Layout* model):
    cdef double row_size = 1
    for values in lists:
        if type(values) is not list or values:
            break
    if type(values) is not list or not measure_numbers(values, model):
        return None
    for axis in range(1, model.ndim):
        row_size *= model.shape[axis]
    lengths = []
    for values in lists:
        # Nested lists can repeat each other without end. The plain form holds them to a limit.
        if type(values) is not list or (model.ndim > 1 and row_size * len(values) > MAX_NESTED_NUMBERS):
            return None
        if not widen_numbers(values, model, 0):
            return None
        lengths.append(len(values))
    set_row_bytes(model)
    return lengths
