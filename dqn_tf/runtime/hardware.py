"""Device, precision and thread selection. No timing is used, so that runs are reproducible."""

import os
import platform
import zlib
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import loky
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

_MAX_WORKER_COUNT = 8


@dataclass(frozen=True)
class Hardware:
    """How a run uses this machine."""

    core_count: int
    precision: str
    gpu: str | None  # a TensorFlow device name
    worker_count: int  # emulator processes; 0 keeps the emulators in this process
    uses_tensorflow: bool = True


def has_fast_bfloat16() -> bool:
    """Returns whether oneDNN can use bfloat16 instructions. Emulation is slower than float32."""
    from .backend import HAS_ONEDNN

    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    return (
        HAS_ONEDNN
        and __cpu_features__.get("AVX512BF16", False)
        and any(isa in max_isa for isa in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    )


def select_hardware(core_count: int, precision: str, is_convolutional: bool) -> Hardware:
    """Resolves `core_count=0` and `precision="auto"` for this machine."""
    from .backend import GPUS

    core_count = core_count or loky.cpu_count(only_physical_cores=True)
    gpu = "/GPU:0" if GPUS else None
    if precision == "auto":
        use_bfloat16 = is_convolutional and not gpu and has_fast_bfloat16()
        precision = "bfloat16" if use_bfloat16 else "float32"
    # Emulation is about a quarter of the CPU work, or most of it when a GPU runs the network.
    worker_count = min(core_count // (2 if gpu else 4), _MAX_WORKER_COUNT)
    return Hardware(core_count, precision, gpu, worker_count if worker_count > 1 else 0)


def get_machine_fingerprint(hardware: Hardware) -> dict[str, object]:
    """Returns everything that affects floating-point rounding or the environments' dynamics."""
    fingerprint: dict[str, object] = {
        "precision": hardware.precision,
        "Gymnasium": version("gymnasium"),
        "NumPy": version("numpy"),
    }
    if not hardware.uses_tensorflow:
        return fingerprint
    from .backend import HAS_ONEDNN, keras, tf

    features = [name for name, is_present in __cpu_features__.items() if is_present]
    features += [
        os.environ.get(name, "") for name in ("ONEDNN_MAX_CPU_ISA", "TF_ENABLE_ONEDNN_OPTS")
    ]
    return fingerprint | {
        "core count": hardware.core_count,
        # 0 if the application initialised TensorFlow with its default thread pools.
        "intra-op thread count": tf.config.threading.get_intra_op_parallelism_threads(),
        "device": "a GPU" if hardware.gpu else "the CPU",
        "instruction set": f"{platform.machine()} {zlib.crc32(str(features).encode()):x}",
        "oneDNN": "on" if HAS_ONEDNN else "off",
        "TensorFlow": tf.__version__,
        "Keras": keras.__version__,
        "ale-py": version("ale-py"),
    }


def configure_tensorflow(hardware: Hardware) -> None:
    """Sizes TensorFlow's thread pools, unless this process has already initialised them."""
    from .backend import tf

    core_count = hardware.core_count
    with suppress(RuntimeError):
        # Two operations run concurrently. Further cores parallelise within each operation.
        tf.config.threading.set_inter_op_parallelism_threads(min(core_count, 2))
        intra_op_count = core_count - hardware.worker_count if core_count > 2 else 1
        tf.config.threading.set_intra_op_parallelism_threads(intra_op_count)
