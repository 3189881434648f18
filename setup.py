"""Compiles the walk and the kernels. Without a C compiler the install goes on without them."""

import os

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithCython(build_ext):
    """An installer runs this file several times, and only one of them needs the C sources."""

    def build_extension(self, extension):
        # Cython does not notice a change to the `.pxd` of the walk, hence `force`.
        [translated] = cythonize([extension], build_dir="build", force=True)
        extension.sources = translated.sources
        super().build_extension(extension)


# A wheel that is published must have them, so there a compiler's error ends the build.
optional = os.environ.get("CIBUILDWHEEL") != "1"
walk = Extension("treetorch._tree.compiled_walk", ["treetorch/_tree/walk.py"], optional=optional)
kernels = Extension(
    "treetorch._arrays.kernels.compiled",
    ["treetorch/_arrays/kernels/compiled.pyx"],
    include_dirs=[numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    optional=optional,
)

setup(ext_modules=[walk, kernels], cmdclass={"build_ext": BuildWithCython})
