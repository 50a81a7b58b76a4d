"""What stands in for timing the AMD kernels: their machine code, and that the tests launched each of them.

`make check STEPS=amd` runs this after the conformance tables, with ANYDIM_GPU_BUILD set to their build folder.
"""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass

import pytest
from gpu_build import KERNEL_FILES, OPERATIONS, build_folder, launched_kernels

CMAKE_CACHE = (build_folder() / "CMakeCache.txt").read_text()
FAMILIES = {"gfx90a": "cdna", "gfx942": "cdna", "gfx1100": "rdna", "gfx1101": "rdna", "gfx1102": "rdna"}
BUILT = re.findall(r"gfx\w+", re.search(r"^ANYDIM_HIP_ARCHITECTURES:.*", CMAKE_CACHE, re.MULTILINE)[0])
CROSS_LANE = r"ds_b?permute.*|ds_swizzle.*|v_permlane.*|.*_dpp|v_(read|write)lane.*"

# The most fragments that a warp has: of rows whose softmax it keeps, and of accumulators that become operands.
SOFTMAX_FRAGMENTS = {"prefill": 2, "decode": 1}
RDNA_OPERAND_FRAGMENTS = {"prefill": 4, "decode": 4, "grad_q": 2, "grad_kv": 4}


@dataclass
class Kernel:
    name: str
    facts: dict[str, int]
    instructions: Counter

    def count(self, pattern):
        return sum(count for instruction, count in self.instructions.items() if re.fullmatch(pattern, instruction))

    def __repr__(self):
        return self.name


def llvm(tool, *words):
    return subprocess.run([f"llvm-{tool}-19", *words], check=True, capture_output=True, text=True).stdout


def read_kernels(path):
    code = dict(re.findall(r"^\w+ <(\w+)>:\n(.*?)(?=\n\n|\Z)", llvm("objdump", "-d", path), re.MULTILINE | re.DOTALL))
    for notes in re.split(r"^  - ", llvm("readelf", "--notes", path), flags=re.MULTILINE):
        if name := re.search(r"^    \.name: +(\w+)", notes, re.MULTILINE):
            facts = {key: int(value) for key, value in re.findall(r"^    \.(\w+): +(\d+)$", notes, re.MULTILINE)}
            yield Kernel(name[1], facts, Counter(re.findall(r"^\t(\w+)", code[name[1]], re.MULTILINE)))


@pytest.fixture(scope="module", params=BUILT)
def architecture(request):
    return request.param


@pytest.fixture(scope="module")
def kernels(architecture):
    paths = (build_folder() / f"gpu/{file}.{architecture}.hsaco" for file in KERNEL_FILES)
    return [kernel for path in paths for kernel in read_kernels(path)]


@pytest.fixture(scope="module")
def matrix_kernels(kernels):
    """By their operation and dtype."""
    names = ((re.match(rf"({'|'.join(OPERATIONS)})_(b?f16)", kernel.name), kernel) for kernel in kernels)
    found = [(name[1], name[2], kernel) for name, kernel in names if name]
    assert len({(operation, dtype) for operation, dtype, _ in found}) == 2 * len(OPERATIONS)
    return found


def test_16_bit_products_run_on_matrix_cores(architecture, matrix_kernels):
    instruction = "v_mfma" if FAMILIES[architecture] == "cdna" else "v_wmma"
    for _, dtype, kernel in matrix_kernels:
        assert kernel.count(rf"{instruction}_f32_16x16x16_?{dtype}(_1k)?"), kernel
        assert kernel.count("global_load_(dwordx4|b128)"), kernel


def test_matrix_kernels_spill_neither_vector_nor_scalar_registers(matrix_kernels):
    for operation, _, kernel in matrix_kernels:
        assert (kernel.facts["vgpr_spill_count"], kernel.facts["sgpr_spill_count"]) == (0, 0), kernel
        # An epilogue's temporaries are indexed at run time. Any other array in private memory is a spill too.
        assert operation == "gemm" or not kernel.count("scratch_.*|buffer_(load|store).*"), kernel


def test_lanes_exchange_only_row_reductions_and_rdnas_operands(architecture, matrix_kernels):
    """These counts are of the whole kernel, and so bound those of its main loop."""
    for operation, _, kernel in matrix_kernels:
        reductions = 2 * SOFTMAX_FRAGMENTS.get(operation, 0)  # A maximum in the loop, and a sum after it.
        if FAMILIES[architecture] == "cdna":
            most = 2 * reductions  # Four lanes share a row.
        else:
            most = reductions + 4 * RDNA_OPERAND_FRAGMENTS.get(operation, 0)
        assert kernel.count(CROSS_LANE) <= most, kernel
        assert kernel.count(CROSS_LANE) > 0 or most == 0, kernel


def test_kernels_are_as_the_host_code_takes_them_to_be(architecture, kernels):
    for kernel in kernels:
        assert kernel.facts["wavefront_size"] == (64 if FAMILIES[architecture] == "cdna" else 32), kernel
        assert kernel.facts["group_segment_fixed_size"] == 0, kernel  # All 64 KB are the launch's to ask for.
        assert kernel.facts["kernarg_segment_size"] <= 4096, kernel


def test_every_kernel_has_run_on_three_blocks_or_more(architecture, kernels):
    assert {kernel.name for kernel in kernels} - launched_kernels(FAMILIES[architecture]) == set()
