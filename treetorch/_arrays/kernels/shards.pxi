# To locate each shard for each batch would take longer than the copy. Nobody else has the views
# that a `ShardTable` holds, so all that can change is where torch keeps the storage of one.

cdef object ShardTable = ShardTableClass, storage_words = torch_private.storage_words
cdef uint64_t UNCHANGING = 0

cdef struct Shard:
    const char* data
    int64_t rows, step
    const uint64_t* words[2]  # where its storage keeps its address and its size
    uint64_t seen[2]


@cython.final
@cython.no_gc
cdef class LocatedShards:
    cdef Shard* shards  # for each part, its array, or else its values and its offsets
    cdef int64_t count
    cdef list arrays  # which keep the storages alive
    cdef Layout models[2]

    def __dealloc__(self):
        free(self.shards)


cdef LocatedShards located_shards(leaf, Positions positions):
    """None unless all are plain, and lie where they did. This may run Python code."""
    if leaf.located is None:
        leaf.located = locate_shards(leaf)
    if leaf.located is False:
        return None
    cdef LocatedShards located = leaf.located
    if not positions.find_shards(leaf.bounds, located.count):
        return None
    cdef int64_t place, which, width = len(located.arrays) // located.count
    cdef bint checks_all = located.count <= positions.count
    for place in range(located.count if checks_all else positions.count):
        for which in range(width):
            shard = &located.shards[(place if checks_all else positions.shards[place]) * width + which]
            if shard.words[0][0] != shard.seen[0] or shard.words[1][0] != shard.seen[1]:
                leaf.located = None
                return None
    return located


cdef locate_shards(leaf):
    cdef LocatedShards located = LocatedShards.__new__(LocatedShards)
    cdef Layout layout
    cdef tuple models = tuple(leaf.model)
    cdef int64_t place, width = len(models)
    cdef double size = 0
    located.arrays, located.count = list(leaf.arrays), len(leaf.arrays) // max(width, 1)
    if not 0 < width <= 2 or len(located.arrays) != width * located.count:
        return False
    for place in range(width):
        if not (locate(models[place], &located.models[place]) and located.models[place].ndim):
            return False
    located.shards = <Shard*>reserve(len(located.arrays) * sizeof(Shard))
    for place, array in enumerate(located.arrays):
        words = storage_words(array) if type(array) is Tensor else (<size_t>&UNCHANGING,) * 2
        model = &located.models[place % width]
        if not (words and locate(array, &layout) and have_like_rows(&layout, model)):
            return False
        size += bytes_in(layout.shape[0], &layout)
        model.may_be_mapped |= layout.may_be_mapped or size >= LARGE_ARRAY
        shard = &located.shards[place]
        shard[0] = shard_of(&layout)
        for which in range(2):
            shard.words[which] = <const uint64_t*><size_t>(<tuple>words)[which]
            shard.seen[which] = shard.words[which][0]
        end = <uint64_t>layout.data + (shard.rows - 1) * shard.step + layout.row_bytes
        is_empty = not (shard.rows and layout.row_bytes)
        if type(array) is Tensor and not is_empty and end > shard.seen[0] + shard.seen[1]:
            return False
    return located


cdef inline Shard shard_of(const Layout* layout) noexcept:
    cdef Shard shard
    memset(&shard, 0, sizeof(Shard))
    shard.data, shard.rows, shard.step = layout.data, layout.shape[0], layout.step
    return shard


cdef bint locate_sharded_rows(leaf, Layout* model, Positions positions) except -1:
    """Fill in the `addresses` of the positions."""
    cdef int64_t place, row
    located = located_shards(leaf, positions) if len(leaf.model) == 1 else None
    if located is None:
        return False
    cdef const Shard* shards = (<LocatedShards>located).shards
    for place in range(positions.count):
        shard, row = &shards[positions.shards[place]], positions.own_rows[place]
        if not 0 <= row < shard.rows:
            return False
        positions.addresses[place] = shard.data + row * shard.step
    model[0] = (<LocatedShards>located).models[0]
    model.data = NULL
    return True
