# The everyday commands. CMake does the building, and scripts/ the rest.
.PHONY: all run test check peers clean
MAKEFLAGS += --no-print-directory

# Builds the library and build/bin/anydim.
all:
	@scripts/install-packages build
	@scripts/build build $(CMAKE_FLAGS)

# Measures a minute's tour of this machine, and prints where the report is.
run:
	@scripts/install-packages build plots
	@scripts/build build $(CMAKE_FLAGS)
	build/bin/anydim run quick

test:
	@scripts/install-packages build plots test
	@scripts/build build -DANYDIM_TESTS=ON $(CMAKE_FLAGS)
	@scripts/run-tests build

# Linters, sanitizers, emulators, and the tests that need PyTorch or Slurm. STEPS="format tidy" runs just those.
check:
	@scripts/check $(STEPS)

# Installs PyTorch and the BLAS libraries into .peers/, where the command finds them.
peers:
	@scripts/install-peers

# Keeps results/ and .peers/.
clean:
	rm -rf build .tools
