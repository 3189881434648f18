cdef extern from *:
    """
    #ifdef _WIN32
    #define will_need(start, size)
    #else
    #include <sys/mman.h>
    #define will_need(start, size) madvise((void*)(start), (size), MADV_WILLNEED)
    #endif
    """
    void will_need(size_t, size_t) noexcept nogil


def advise(starts, sizes):
    cdef Layout addresses, lengths
    cdef int64_t place
    if not (is_vector(starts, &addresses) and is_vector(sizes, &lengths)):
        return False
    with nogil:
        for place in range(min(addresses.shape[0], lengths.shape[0])):
            will_need((<int64_t*>addresses.data)[place], (<int64_t*>lengths.data)[place])
    return True
