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
SOURCES = {
    "cpu": ("cpu.cc", "layout.cc", "refactor.cc", "analysis.cc", "factors.cc", "inverse.cc", "direct.cc"),
    "cuda": ("cuda.cu",),
}
GPUS = ("sm_75", "sm_80", "sm_90", "sm_100", "sm_110", "sm_120")  # each family from Turing to Blackwell


def nvcc() -> str | None:
    """The CUDA compiler, unless JAXPREC_CUDA=0 declines it: the system's, or else the one from pip."""
    if os.environ.get("JAXPREC_CUDA") == "0":
        return None
    homes = [
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")),
        *(Path(p, "nvidia/cu13") for p in sys.path),
    ]
    return shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(str(h / "bin") for h in homes))


def wanted() -> list[str]:
    """The kernels that this machine may be able to build. They use POSIX, so on Windows there are none."""
    if os.name == "nt":
        return []
    return ["cpu", "cuda"] if nvcc() else ["cpu"]


def build(backend: str) -> Path:
    """Compile one kernel against the installed jaxlib's headers, which XLA supports for a year or more."""
    command = _cuda_command() if backend == "cuda" else _cpu_command()
    jaxlib = importlib.util.find_spec("jaxlib")
    if jaxlib is None or jaxlib.origin is None:
        raise FileNotFoundError("jaxlib, whose headers the kernels need, is not installed")
    command += ["-std=c++17", "-shared", "-isystem", str(Path(jaxlib.origin).with_name("include"))]
    target = HERE / f"libjaxprec_{backend}.so"
    partial = HERE / f"libjaxprec_{backend}_partial.so"
    subprocess.run([*command, *(HERE / name for name in SOURCES[backend]), "-o", partial], check=True)
    return partial.replace(target)  # a running process keeps the file that it has mapped


def _cpu_command() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-O2", "-fPIC", "-fvisibility=hidden", "-pthread", "-ffp-contract=fast", "-Wno-psabi"]
    return [*compiler, *flags, *shlex.split(os.environ.get("JAXPREC_CXXFLAGS", ""))]


def _cuda_command() -> list[str]:
    compiler = nvcc() or "nvcc"
    known = subprocess.check_output([compiler, "--list-gpu-code"], text=True).split()
    codes = ["compute_75", *(code for code in GPUS if code in known)]  # the PTX serves later GPUs
    flags = ["-O3", "-Xcompiler=-fPIC,-fvisibility=hidden", "-w", "-arch=compute_75"]
    return [compiler, *flags, "-code=" + ",".join(codes), f"-L{Path(compiler).parent.parent / 'lib'}"]


if __name__ == "__main__":
    for name in sys.argv[1:] or wanted():
        if name not in SOURCES:
            sys.exit(f"the kernels are {' and '.join(SOURCES)}, not {name!r}")
        try:
            print(build(name))
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"the {name} kernel was not built: {error}")
