"""Which modules may be preloaded, and what their imports do that can't be traced.

No check can tell that a module has kept a process id or a random seed from the time of its import.
So the only candidates are these libraries, which PyTorch's data loaders commonly fork.
"""

import re
from collections.abc import Collection, Mapping

from ...ray_internals.worker.forks import FOR_SERIALIZATION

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
    "scipy.signal",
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
)
"""In the order of their import, which puts a library after those that it uses."""

_PREFIXES = tuple(f"{name}." for name in PRELOADABLE if "." not in name)
OF_SUBMODULES = frozenset({*PRELOADABLE, "tokenizers"})
"""The packages that a submodule's import may add. Every model of Transformers needs the last."""

PRELOADED_FOR = dict.fromkeys(
    ("lightning", "pytorch_lightning"), ("torch", "torch._dynamo", "scipy.signal")
)
"""Lightning reads its rank on import, so only the slow imports that it makes are preloaded."""

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
)
"""A warm worker sizes its thread pools by these."""

_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "ROLE_RANK", "ROLE_NAME"),
    *("WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"),
    *("TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS", "ACCELERATE_TORCH_DEVICE"),
)
SET_FOR_EACH_TASK = frozenset(
    {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", *THREAD_VARIABLES, *_RANK_VARIABLES}
)
"""Ray, Train and `distributed` set these after the fork, in workers that have no retries. So a
library whose Python code reads one on import is left out."""

HARMLESS_DRAWS = {"rich.style": 24}
"""The modules that draw bits from `random` on import, for a purpose that no result depends on."""

_READ_AT_PROCESS_START = re.compile(r"LD_|PYTHON(?!BREAKPOINT)|LANG|LC_|TZ$|MALLOC_|GLIBC_|HOME$")
READ_UNSEEN = {
    "ray": re.compile(r"GRPC_|OPENSSL_|SSL_CERT_"),
    "numpy": re.compile(r"NPY_|OPENBLAS_|MKL_|BLIS_"),
    "torch": re.compile(r"(PY)?TORCH_|ATEN_|C10_|GLOG_|G?OMP_|KMP_|MKL_|(ONE)?DNNL?_"),
    "sklearn": re.compile(r"G?OMP_|KMP_"),
    "lightgbm": re.compile(r"G?OMP_|KMP_"),
    "xgboost": re.compile(r"G?OMP_|KMP_"),
    "pyarrow": re.compile(r"ARROW_|JE_ARROW_|MIMALLOC_"),
    "fsspec": re.compile(r"FSSPEC_"),
}
"""The variables that a package may read on import in native code, or by listing all variables."""
_NOT_READ_ON_IMPORT = re.compile(
    r"TORCH_(NCCL_\w+|HOME)|PYTORCH_NVML_BASED_CUDA_CHECK|KMP_(DUPLICATE_LIB_OK|INIT_AT_FORK)"
)


def is_submodule(name: str) -> bool:
    """Whether a module is a part of one of these libraries, such as one model of Transformers."""
    return name.startswith(_PREFIXES) and name not in PRELOADABLE


def with_prerequisites(name: str) -> set[str]:
    """A model's import is checked on top of what all models share."""
    is_model = name.startswith("transformers.models.") and ".modeling_" in name
    return {name, "transformers.modeling_utils"} if is_model else {name}


def is_read_at_process_start(name: str) -> bool:
    return bool(_READ_AT_PROCESS_START.match(name))


def unseen_reader(name: str, packages: Collection[str]) -> str | None:
    """Return the one of these packages that may read a variable on import without a trace."""
    for package, pattern in READ_UNSEEN.items():
        if package in packages and pattern.match(name):
            is_exempt = name in THREAD_VARIABLES or _NOT_READ_ON_IMPORT.fullmatch(name)
            return None if is_exempt else package
    return None


def unseen_reads(package: str, environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if unseen_reader(name, [package])}
