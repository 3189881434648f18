"""Compiles the walk and the kernels. Without a C compiler the install goes on without them."""

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

walk = Extension("treetorch._tree.compiled_walk", ["treetorch/_tree/walk.py"])
kernels = Extension(
    "treetorch._arrays.kernels.compiled",
    ["treetorch/_arrays/kernels/compiled.pyx"],
    include_dirs=[numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
)
extensions = cythonize([walk, kernels], build_dir="build", force=True)
for extension in extensions:
    extension.optional = True  # cythonize would drop it

setup(ext_modules=extensions)
