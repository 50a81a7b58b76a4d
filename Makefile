# The everyday commands. CMake does the building, and scripts/ the rest.
.PHONY: all run test check peers bundle clean
MAKEFLAGS += --no-print-directory

# GPU=cuda, hip or all asks for the NVIDIA back end, the AMD one or both, as on a login node, and GPU=none leaves them
# out. Otherwise a machine with a card gets its back end if there is a compiler, and any other keeps what it last had.
HAS_NVIDIA = $(wildcard /dev/nvidiactl /usr/lib/wsl/lib/libcuda.so.1)
HAS_AMD = $(shell grep -shE '^gfx_target_version (90010|90402|11000[012])$$' /sys/class/kfd/kfd/topology/nodes/*/properties)
GPU ?= auto
GPU_auto = $(if $(HAS_NVIDIA),-DANYDIM_CUDA=AUTO) $(if $(HAS_AMD),-DANYDIM_HIP=AUTO)
GPU_cuda = -DANYDIM_CUDA=ON
GPU_hip = -DANYDIM_HIP=ON
GPU_all = $(GPU_cuda) $(GPU_hip)
GPU_none = -DANYDIM_CUDA=OFF -DANYDIM_HIP=OFF
ifeq ($(filter cuda hip all none auto,$(GPU)),)
$(error GPU is "$(GPU)", and must be cuda, hip, all or none)
endif
INSTALL = scripts/install-packages build $(if $(filter hip all,$(GPU)),amd)
BUILD = scripts/build build $(GPU_$(GPU)) $(CMAKE_FLAGS)

# Builds the library and build/bin/anydim.
all:
	@$(INSTALL)
	@$(BUILD)

# Measures a minute's tour of this machine, and prints where the report is.
run:
	@$(INSTALL) plots
	@$(BUILD)
	build/bin/anydim run quick

test:
	@$(INSTALL) plots test
	@$(BUILD) -DANYDIM_TESTS=ON
	@scripts/run-tests build

# Linters, sanitizers, emulators, and the tests that need PyTorch or Slurm. STEPS="format tidy" runs just those.
check:
	@scripts/check $(STEPS)

# Installs PyTorch and the BLAS libraries into .peers/, where the command finds them.
peers:
	@scripts/install-peers

# One archive for a node with no network, no root and no build tools.
bundle: GPU := $(if $(filter auto,$(GPU)),$(if $(HAS_AMD),hip,cuda),$(GPU))
bundle: all
	@scripts/bundle build

# Keeps results/ and .peers/.
clean:
	rm -rf build .tools
