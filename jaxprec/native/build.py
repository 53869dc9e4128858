"""Compiles the kernels beside their sources: `python -m jaxprec.native.build [cpu] [cuda]`.

setup.py runs this file too, before anything is installed, so it imports only the standard library. The
results are plain shared libraries for ctypes, which depend on no Python version.
"""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = {"cpu": ("cpu.cc", "layout.cc"), "cuda": ("cuda.cu",)}


def nvcc() -> str | None:
    """The CUDA compiler, unless JAXPREC_CUDA=0 declines it."""
    if os.environ.get("JAXPREC_CUDA") == "0":
        return None
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return shutil.which("nvcc") or shutil.which("nvcc", path=home / "bin")


def wanted() -> list[str]:
    return ["cpu", "cuda"] if nvcc() else ["cpu"]


def build(backend: str) -> Path:
    """Compile one kernel against the installed jaxlib's headers. It also runs under any newer jaxlib."""
    if backend == "cuda":
        command = [nvcc() or "nvcc", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden", "-w"]
        command += ["-arch=compute_75", "-code=compute_75,sm_80,sm_90"]  # the PTX serves other GPUs
    else:
        command = [*shlex.split(os.environ.get("CXX", "c++")), "-O2", "-fPIC", "-fvisibility=hidden"]
        command += ["-pthread", "-ffp-contract=fast", "-Wno-psabi"]
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise FileNotFoundError("jaxlib, whose headers the kernels need, is not installed")
    command += ["-std=c++17", "-shared", "-isystem", str(Path(jaxlib.origin).with_name("include"))]
    target, partial = (HERE / f"libjaxprec_{backend}{suffix}.so" for suffix in ("", "_partial"))
    subprocess.run([*command, *(HERE / name for name in SOURCES[backend]), "-o", partial], check=True)
    return partial.replace(target)  # a running process keeps the file that it has mapped


if __name__ == "__main__":
    for name in sys.argv[1:] or wanted():
        if name not in SOURCES:
            sys.exit(f"the kernels are {' and '.join(SOURCES)}, not {name!r}")
        try:
            print(build(name))
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"the {name} kernel was not built: {error}")
