# The part of the DLPack 1.3 ABI that the kernels use. Only the layout has to match.

from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    MAJOR_VERSION = 1
    MINOR_VERSION = 3
    CPU = 1

# Sorts of dtype.
cdef enum:
    INT = 0
    UINT = 1
    FLOAT = 2
    BFLOAT = 4
    COMPLEX = 5
    BOOL = 6
    FLOAT8_E4M3FN = 10
    FLOAT8_E5M2 = 12

cdef struct Description:
    char* data
    int32_t device_type, device_id, ndim
    uint8_t sort, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # in elements
    uint64_t byte_offset

cdef struct Managed:
    uint32_t major, minor
    void* context
    void (*release)(Managed*) noexcept nogil
    uint64_t flags
    Description description

cdef struct Exchange:
    uint32_t major, minor
    void* older_version
    void* allocate
    void* export
    # Each sets a Python error and returns -1 if it fails.
    int (*adopt)(Managed*, PyObject**) except -1
    int (*describe)(PyObject*, Description*) noexcept
