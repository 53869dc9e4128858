"""Builds the native kernels. Both are optional: without them jaxprec runs on its XLA backend."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

NATIVE = Path("jaxprec/native")
HEADERS = sorted(map(str, NATIVE.glob("*.h")))


def xla_headers() -> str:
    """The FFI headers of the jaxlib that pyproject.toml pins for the build."""
    spec = importlib.util.find_spec("jaxlib")
    if spec is None or spec.origin is None:
        raise CompileError("jaxlib's headers were not found")
    return str(Path(spec.origin).parent / "include")


def find_nvcc() -> str | None:
    """The CUDA compiler, unless JAXPREC_CUDA=0 declines it."""
    if os.environ.get("JAXPREC_CUDA") == "0":
        return None
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("nvcc") or shutil.which("nvcc", path=home / "bin")


class BuildKernels(build_ext):
    """Builds plain shared libraries for ctypes, which depend on no Python version."""

    def get_ext_filename(self, fullname: str) -> str:
        return os.path.join(*fullname.split(".")) + ".so"

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []

    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # a failed build must not ship an earlier one
        if ext.name.endswith("cuda"):
            command = [find_nvcc(), "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden", "-w"]
            command += ["-gencode=arch=compute_75,code=compute_75"]  # PTX, for any GPU from Turing on
            command += ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=sm_90"]
        else:
            command = [*os.environ.get("CXX", "c++").split(), "-O2", "-fPIC", "-fvisibility=hidden"]
            command += ["-pthread", "-ffp-contract=fast"]
        command += ["-std=c++17", "-shared", "-isystem", xla_headers(), *ext.sources, "-o", str(target)]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(str(error)) from error
        # Python run from the checkout imports the checkout, even after a non-editable install.
        beside_sources = NATIVE / target.name
        if beside_sources.resolve() != target.resolve():
            beside_sources.unlink(missing_ok=True)  # a running process may have the old file mapped
            shutil.copy(target, beside_sources)


def kernel(name: str, pattern: str) -> Extension:
    sources = sorted(map(str, NATIVE.glob(pattern)))
    return Extension(f"jaxprec.native.{name}", sources, depends=HEADERS, optional=True)


kernels = [kernel("libjaxprec_cpu", "*.cc")]
if find_nvcc() and list(NATIVE.glob("*.cu")):
    kernels.append(kernel("libjaxprec_cuda", "*.cu"))

setup(ext_modules=kernels, cmdclass={"build_ext": BuildKernels})
