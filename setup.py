"""Compiles the walk. Without a C compiler the install goes on, and the walk runs interpreted."""

from Cython.Build import cythonize
from setuptools import Extension, setup

walk = Extension("treetorch._tree.compiled_walk", ["treetorch/_tree/walk.py"])
extensions = cythonize([walk], build_dir="build", force=True)
for extension in extensions:
    extension.optional = True  # cythonize would drop it

setup(ext_modules=extensions)
