"""Builds the native kernels. Both are optional: without them jaxprec runs on its XLA backend."""

import os
import runpy
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

KERNELS = runpy.run_path(str(Path(__file__).parent / "jaxprec/native/build.py"))


class BuildKernels(build_ext):
    """Compiles in the source tree and copies from there, so the checkout has the kernels too."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name))
        target.unlink(missing_ok=True)  # a failed build must not ship an earlier one
        try:
            built = KERNELS["build"](ext.name.rpartition("_")[2])
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(str(error)) from error
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, target)


setup(
    ext_modules=[
        Extension(f"jaxprec.native.libjaxprec_{name}", [], optional=True) for name in KERNELS["wanted"]()
    ],
    cmdclass={"build_ext": BuildKernels},
)
