"""Which modules may be preloaded, and which variables their native code reads as it loads.

No check can tell that a module has kept a process id or a random seed from the time of its import.
So the only candidates are these libraries, which PyTorch's data loaders commonly fork.
"""

import re

FOR_SERIALIZATION = ("ray._common.pydantic_compat", "starlette.datastructures", "pyarrow.json")
"""Ray imports these in each worker as it first serializes a value, if they are installed."""

PRELOADABLE = (
    *FOR_SERIALIZATION,
    "numpy",
    "numpy.random",
    "torch",
    "torch._dynamo",  # The first optimizer imports this, which takes as long as torch itself.
    "torchaudio",
    "torchvision",
    "pyarrow",
    "pandas",
    "scipy",
    "sklearn",
    "lightgbm",
    "xgboost",
    "ray.data",
    "ray.train",
    "ray.tune",
    "ray.serve",
    "transformers",
    "transformers.modeling_utils",
    "datasets",
    "diffusers",
    "lightning",
    "pytorch_lightning",
)
"""In the order of their import, which puts a library after those that it uses."""

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)
"""A warm worker resizes the thread pools whenever one of these is set."""

SET_FOR_EACH_TASK = frozenset({"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", *THREAD_VARIABLES})
"""Ray sets these after the fork, so a library whose Python code reads one on import is left out."""

_READ_AT_PROCESS_START = re.compile(r"LD_|PYTHON(?!BREAKPOINT)|LANG|LC_|TZ$|MALLOC_|GLIBC_|HOME$")
_READ_BY_NATIVE_CODE = {
    "ray": re.compile(r"GRPC_|OPENSSL_|SSL_CERT_"),
    "numpy": re.compile(r"NPY_|OPENBLAS_|MKL_|BLIS_"),
    "torch": re.compile(r"TORCH_(?!NCCL_)|PYTORCH_|ATEN_|C10_|GLOG_|G?OMP_|KMP_|MKL_|(ONE)?DNNL?_"),
    "sklearn": re.compile(r"G?OMP_|KMP_"),
    "lightgbm": re.compile(r"G?OMP_|KMP_"),
    "xgboost": re.compile(r"G?OMP_|KMP_"),
    "pyarrow": re.compile(r"ARROW_|JE_ARROW_|MIMALLOC_"),
}


def is_read_at_process_start(name: str) -> bool:
    return bool(_READ_AT_PROCESS_START.match(name))


def native_reader(name: str, packages: frozenset[str]) -> str | None:
    """Return the one of these packages whose native code may read a variable as it loads."""
    if name not in THREAD_VARIABLES:
        for package, pattern in _READ_BY_NATIVE_CODE.items():
            if package in packages and pattern.match(name):
                return package
    return None
