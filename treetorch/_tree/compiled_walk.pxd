# The C types of walk.py. Cython finds this file by the name of the module that it builds.

cimport cython

cdef int LEAF, NONE, TUPLE, LIST, DICT, FIELDS, SLOTS, CALL, MAX_DEPTH, _UNDER_WAY
cdef long long MAX_REPEATED_ENTRIES, _MEASURE_FROM, _SMALLEST_NOTED
cdef object Tensor, TREE, record_of
cdef frozenset SCALAR_TYPES
cdef dict BUILTIN_RECORDS
cdef list _ONLY_LEAVES

# The built-in runs audit hooks, and its low bits, which are all zero, make poor hashes.
cdef inline size_t id(obj) noexcept:
    return <size_t><void*>obj >> 4

@cython.locals(fitting=tuple, address=object, position=Py_ssize_t)
cpdef convert_distinct(tuple structure, list leaves, convert, tuple rule)
@cython.locals(attribute=tuple)
cpdef bint stays(leaf, tuple fitting) except -1
@cython.locals(scalar_class=object)
cpdef bint are_scalars(values) except -1
cpdef unflatten(tuple structure, list leaves)
cpdef list unflatten_many(tuple structure, list groups, Py_ssize_t count)

@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class _Walk:
    cdef object is_leaf, is_named, stand_in, path, purpose, leaf_class, search, metadata
    cdef list leaves
    cdef set seen
    cdef dict records, layouts, sizes
    cdef bint sorts, is_measured
    cdef int kind
    cdef long long size, repeated

    @cython.locals(kind=int, subtrees=list)
    cdef tuple one(self, obj, int depth)
    @cython.locals(read_as=int, end=Py_ssize_t, usual=object)
    cdef tuple many(self, list objs, int depth)
    cdef bint ends_at(self, obj, int kind, leaf) except -1
    cdef bint are_leaves(self, Py_ssize_t start) except -1
    @cython.locals(place=Py_ssize_t, keys=object)
    cdef descend(self, list children, bint are_groups, int kind, metadata, int depth)
    cdef tuple unless_named(self, list objs, key, int depth)
    @cython.locals(kind=int, subtrees=list, place=Py_ssize_t)
    cdef along(self, tuple structure, obj, bint is_prefix)
    cdef record(self, cls)
    cdef take_apart(self, obj, record, int kind, list children)
    @cython.locals(layout=tuple, order=list, keys=list, place=Py_ssize_t)
    cdef bint take_dict_apart(self, dict obj, list children) except -1
    cdef ask_node(self, obj, record)
    cdef align(self, obj, record, int kind, metadata, model, Py_ssize_t position)
    cdef require_tree(self, obj, record, Py_ssize_t arity, set seen)
    cdef bint passes_over(self, obj, int depth) except -1
    cdef note_size(self, obj, long long size_before)
    cdef bint restarts(self) except -1

cdef list _every(Py_ssize_t step, Py_ssize_t start, list values)
cdef tuple _layout_of(dict obj, list order, bint sorts)
cdef _names_to_read(record, int kind, metadata)
cdef bint _read(int kind, obj, names, list children) except -1
@cython.locals(kind=int, subtrees=list, subtree=tuple, count=Py_ssize_t)
@cython.locals(keys=list, blank=dict, items=dict, children=list)
cdef _build(tuple branch, list leaves, Py_ssize_t start)
@cython.locals(has_own_setattr=bint)
cdef _put_together(int kind, record, metadata, list children)
