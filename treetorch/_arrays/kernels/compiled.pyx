# cython: infer_types=True, cdivision=True, auto_pickle=False
"""The kernels, which `__init__.py` describes. Each gives its plain form's result, or declines."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.pystate cimport PyThreadState
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.math cimport isinf
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memcpy, memmove, memset

from . cimport dlpack

import numpy
import torch

from ..._tree import torch_private
from ..._tree.classes import SCALAR_TYPES
from ..._tree.column import Column as ColumnClass
from ..kernels import ShardTable as ShardTableClass

cdef extern from *:
    """
    #ifdef __GNUC__
    #define prefetch(address) __builtin_prefetch(address)
    #define prefetch_far(address) __builtin_prefetch(address, 0, 2)
    #else
    #define prefetch(address)
    #define prefetch_far(address)
    #endif
    #define descr_of(array) ((PyObject*)PyArray_DESCR((PyArrayObject*)(array)))
    """
    void prefetch(const void*) noexcept nogil
    void prefetch_far(const void*) noexcept nogil  # into the second level of the cache
    PyObject* descr_of(object) noexcept
    bint PyArray_CheckAnyScalarExact(object) noexcept
    cnp.dtype PyArray_DescrFromScalar(object)
    PyThreadState* PyEval_SaveThread() noexcept
    void PyEval_RestoreThread(PyThreadState*) noexcept
    bint PyGC_Disable() noexcept
    bint PyGC_Enable() noexcept
    bint PyArray_ISNBO(char) noexcept
    enum: NPY_HALF, PY_LITTLE_ENDIAN

cnp.import_array()

cdef enum:
    # A copy of so many bytes frees the GIL, as does one from an array so large: see `free_gil`.
    LARGE_COPY = 1 << 16
    LARGE_ARRAY = 1 << 24
    # A kernel uses one thread, so it leaves a long copy to torch: see `is_long`.
    SHORT_PIECE = 1 << 17
    SHORT_GATHER = 1 << 20
    MAX_COPY = 1 << 24

include "plain.pxi"
include "memory.pxi"
include "numbers.pxi"
include "positions.pxi"
include "shards.pxi"
include "gather.pxi"
include "segments.pxi"
include "join.pxi"
include "pad.pxi"
include "write.pxi"
include "shuffle.pxi"
include "packs.pxi"
include "matrix.pxi"
include "advice.pxi"
