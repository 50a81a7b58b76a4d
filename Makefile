# The everyday commands. CMake does the building, and scripts/ the rest.
.PHONY: all run test check peers bundle clean
MAKEFLAGS += --no-print-directory

# GPU=cuda asks for the NVIDIA back end, as on a login node, and GPU=none leaves it out. Otherwise a machine with a card
# gets it if there is an nvcc, and any other keeps what it was last asked for.
GPU ?= $(if $(wildcard /dev/nvidiactl /usr/lib/wsl/lib/libcuda.so.1),auto,same)
GPU_cuda = -DANYDIM_CUDA=ON
GPU_auto = -DANYDIM_CUDA=AUTO
GPU_none = -DANYDIM_CUDA=OFF
ifeq ($(filter cuda auto none same,$(GPU)),)
$(error GPU is "$(GPU)", and must be cuda or none)
endif
BUILD = scripts/build build $(GPU_$(GPU)) $(CMAKE_FLAGS)

# Builds the library and build/bin/anydim.
all:
	@scripts/install-packages build
	@$(BUILD)

# Measures a minute's tour of this machine, and prints where the report is.
run:
	@scripts/install-packages build plots
	@$(BUILD)
	build/bin/anydim run quick

test:
	@scripts/install-packages build plots test
	@$(BUILD) -DANYDIM_TESTS=ON
	@scripts/run-tests build

# Linters, sanitizers, emulators, and the tests that need PyTorch or Slurm. STEPS="format tidy" runs just those.
check:
	@scripts/check $(STEPS)

# Installs PyTorch and the BLAS libraries into .peers/, where the command finds them.
peers:
	@scripts/install-peers

# One archive for a node with no network, no root and no build tools.
bundle: GPU := $(if $(filter none,$(GPU)),none,cuda)
bundle: all
	@scripts/bundle build

# Keeps results/ and .peers/.
clean:
	rm -rf build .tools
