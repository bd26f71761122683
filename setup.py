"""Build of the C and Cython extensions. All other packaging metadata is in pyproject.toml."""

import os
import sys
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march: each ISA's source file sets its own target, and dispatch happens at run time.
# Fused multiply-add is disabled so that all ISAs round identically.
COMPILER_FLAGS = (
    ["/O2", "/std:c11"]
    if sys.platform == "win32"
    else ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"]
)

kernels_extension = Extension(
    "fastad_ext._kernels",
    ["fastad_ext/_kernels.pyx", *sorted(glob("fastad_ext/c/*.c"))],
    depends=sorted(glob("fastad_ext/c/*.h")),
    include_dirs=["fastad_ext/c"],
    extra_compile_args=COMPILER_FLAGS,
)
grid_extensions = [
    Extension(f"fastad_ext.{name}", [f"fastad_ext/{name}.pyx"], extra_compile_args=COMPILER_FLAGS)
    for name in (
        "_blobs",
        "_combinations",
        "_components",
        "_drawing",
        "_foreground",
        "_grid",
        "_nuisance",
        "_stationary",
        "_stream",
        "_thumbnails",
        "_tracker",
        "_visits",
    )
]

setup(
    ext_modules=cythonize(
        [kernels_extension, *grid_extensions],
        build_dir="build/cython",
        cache="CYTHON_CACHE_DIR" in os.environ,
    ),
    options={"build_ext": {"parallel": True}},
)
