# The computed shuffle. `_orders/shuffle.py` explains it, and has the same steps in NumPy.

# AVX2 takes eight digits at once. That form is used where the processor has it.
cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
    __attribute__((target_clones("avx2", "default")))
    static void permute(uint64_t*, int64_t, int, uint32_t, uint64_t, const int64_t*, int64_t);
    #endif
    """

cdef enum:
    SHUFFLED_AT_ONCE = 256  # places go through each round together, so that none waits for another


def shuffle(places, bounds, keys):
    cdef Layout given, runs, rounds, result
    if not (is_vector(places, &given) and is_vector(bounds, &runs) and is_vector(keys, &rounds)):
        return None
    result = given
    shuffled = new_array(&result, places)
    if shuffled is None or runs.shape[0] < 2 or rounds.shape[0] % 2:
        return None
    cdef const int64_t* starts = <const int64_t*>runs.data
    cdef int64_t* block = <int64_t*>memcpy(result.data, given.data, given.shape[0] * 8)
    cdef int64_t* end = block + given.shape[0]
    cdef int64_t count, run, half, left
    while block < end:
        run, left = 0, runs.shape[0] - 1
        while left > 1:
            half = left // 2
            run += half * (starts[run + half] <= block[0])
            left -= half
        count, left = 0, min(end - block, <int64_t>SHUFFLED_AT_ONCE)
        while count < left and starts[run] <= block[count] < starts[run + 1]:
            count += 1
        if not count or starts[run] < 0 or starts[run + 1] > <int64_t>1 << 62:
            return None
        shuffle_in_run(<uint64_t*>block, count, starts[run], starts[run + 1] - starts[run], &rounds)
        block += count
    return shuffled


cdef bint is_vector(array, Layout* layout) except -1:
    """Whether it is a NumPy vector of int64 without gaps."""
    return (
        is_numpy(array) and locate(array, layout) and layout.dtype == INT64 and layout.ndim == 1
        and (layout.step == sizeof(int64_t) or layout.shape[0] < 2)
    )


cdef void shuffle_in_run(
    uint64_t* places, int64_t count, uint64_t start, uint64_t size, const Layout* keys
) noexcept:
    cdef int64_t place
    cdef int bits = 1
    while bits < 31 and (size - 1) >> (2 * bits):
        bits += 1
    cdef uint32_t height = max(((size - 1) >> bits) + 1, <uint64_t>2)
    cdef const int64_t* words = <const int64_t*>keys.data
    permute(places, count, bits, height, start, words, keys.shape[0])
    for place in range(count):
        while places[place] >= start + size:
            permute(&places[place], 1, bits, height, start, words, keys.shape[0])


cdef void permute "permute"(
    uint64_t* places, int64_t count, int bits, uint32_t height, uint64_t start,
    const int64_t* keys, int64_t rounds,
) noexcept:
    cdef uint32_t low[SHUFFLED_AT_ONCE]
    cdef uint32_t high[SHUFFLED_AT_ONCE]
    cdef uint32_t mask = (1U << bits) - 1U, salt = hashed(<uint32_t>start), key, digit
    cdef int64_t place, pair
    for place in range(count):
        low[place] = <uint32_t>(places[place] - start) & mask
        high[place] = <uint32_t>((places[place] - start) >> bits)
    for pair in range(rounds // 2):
        key = <uint32_t>keys[2 * pair] + salt
        for place in range(count):
            low[place] = (low[place] + (hashed(high[place] + key) >> (32 - bits))) & mask
        key = <uint32_t>keys[2 * pair + 1] + salt
        for place in range(count):
            digit = high[place] + <uint32_t>(<uint64_t>hashed(low[place] + key) * height >> 32)
            high[place] = digit - height if digit >= height else digit
    for place in range(count):
        places[place] = start + (<uint64_t>high[place] << bits | low[place])


cdef inline uint32_t hashed(uint32_t number) noexcept:
    number *= <uint32_t>0x85EBCA6BU
    return (number ^ number >> 16) * <uint32_t>0xC2B2AE35U
