# To locate each shard for each batch would take longer than the copy. Nobody else has the views
# that a `ShardTable` holds, so all that can change is where torch keeps the storage of one.

cdef object ShardTable = ShardTableClass, untyped_storage = Tensor.untyped_storage
cdef object address_of = torch.UntypedStorage.data_ptr, size_of = torch.UntypedStorage.nbytes
cdef uint64_t UNCHANGING = 0

cdef struct Shard:
    const char* data
    int64_t rows, step
    const uint64_t* words[2]  # where its storage keeps its address and its size, if that is known
    uint64_t seen[2]


@cython.final
@cython.no_gc
cdef class LocatedShards:
    cdef Shard* shards  # for each part, its array, or else its values and its offsets
    cdef int64_t count
    cdef list arrays  # which keep the storages alive
    cdef list storages  # of the tensors among them, to be asked where the words are not known
    cdef Layout models[2]

    def __dealloc__(self):
        free(self.shards)


cdef LocatedShards located_shards(leaf, Positions positions):
    """Where the shards lie, or None if one is not plain or has moved. This may run Python code."""
    if leaf.located is None:
        leaf.located = locate_shards(leaf)
    if leaf.located is False:
        return None
    cdef LocatedShards located = leaf.located
    if not positions.find_shards(leaf.bounds, located.count):
        return None
    cdef int64_t place, which, width = len(located.arrays) // located.count
    cdef uint64_t now[2]
    cdef bint checks_all = located.count <= positions.count
    for place in range(located.count if checks_all else positions.count):
        for which in range(width):
            number = (place if checks_all else positions.shards[place]) * width + which
            read_storage(located, number, now)
            if now[0] != located.shards[number].seen[0] or now[1] != located.shards[number].seen[1]:
                leaf.located = None
                return None
    return located


cdef inline int read_storage(LocatedShards located, int64_t number, uint64_t* found) except -1:
    """The address and the size of the storage of that array."""
    shard = &located.shards[number]
    if shard.words[0] != NULL:
        found[0], found[1] = shard.words[0][0], shard.words[1][0]
    else:
        storage = located.storages[number]
        found[0], found[1] = address_of(storage), size_of(storage)
    return 0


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
    located.storages = []
    for place, array in enumerate(located.arrays):
        model = &located.models[place % width]
        if not (locate(array, &layout) and have_like_rows(&layout, model)):
            return False
        storage = untyped_storage(array) if type(array) is Tensor else None
        words = (<size_t>&UNCHANGING,) * 2
        if storage is not None:
            words = torch_private.storage_words(storage) or (0, 0)
        located.storages.append(storage)
        size += bytes_in(layout.shape[0], &layout)
        model.may_be_mapped |= layout.may_be_mapped or size >= LARGE_ARRAY
        shard = &located.shards[place]
        shard[0] = shard_of(&layout)
        for which in range(2):
            shard.words[which] = <const uint64_t*><size_t>(<tuple>words)[which]
        read_storage(located, place, shard.seen)
        end = <uint64_t>layout.data + (shard.rows - 1) * shard.step + layout.row_bytes
        is_empty = not (shard.rows and layout.row_bytes)
        is_within = shard.seen[0] <= <uint64_t>layout.data and end <= shard.seen[0] + shard.seen[1]
        if storage is not None and not (is_empty or is_within):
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
