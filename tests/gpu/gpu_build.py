"""The build folder that these checks look into, which ANYDIM_GPU_BUILD names."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KERNEL_FILES = sorted(source.stem for source in (ROOT / "src/gpu/kernels").glob("*.cu"))
OPERATIONS = ("prefill", "decode", "grad_q", "grad_kv", "grad_mask", "gemm")


def build_folder():
    return Path(os.environ["ANYDIM_GPU_BUILD"])


def launched_kernels(family):
    """Those that the tests ran on three blocks or more."""
    launches = (line.split() for line in (build_folder() / f"{family}.launches").read_text().splitlines())
    return {name for name, blocks in launches if int(blocks) >= 3}
