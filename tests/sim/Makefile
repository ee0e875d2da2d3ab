# Builds the simulated CUDA as $(OUT)/libcuda.so.1. README.md has the manual.
ROOT := $(abspath $(CURDIR)/../..)
OUT ?= $(ROOT)/build/sim
PYTHON ?= $(firstword $(wildcard $(ROOT)/.venv/bin/python) python3)

# The CUDA headers come with PyTorch's packages. The runtime's package lacks crt/, which Triton's has.
PACKAGES = $(shell $(PYTHON) -I -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
CUDA_INCLUDES ?= $(addprefix $(PACKAGES)/,nvidia/cuda_runtime/include triton/backends/nvidia/include)

CFLAGS ?= -O2 -g
CXXFLAGS ?= -O2 -g
COMMON := -Wall -Wextra -Werror -fPIC -fno-semantic-interposition -MMD -MP
C_FLAGS = -std=gnu11 -D_GNU_SOURCE $(addprefix -isystem ,$(CUDA_INCLUDES))
# Kernels need no C++ library, and call into access.c before each load and store.
KERNEL_FLAGS := -std=gnu++17 -I$(ROOT) -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-strict-aliasing \
	-fvisibility=hidden -Wno-unknown-pragmas -fsanitize=kernel-address,alignment -fno-sanitize-recover=alignment \
	--param asan-instrumentation-with-call-threshold=0 --param asan-stack=0 --param asan-globals=0

OBJECTS := $(patsubst %.c,$(OUT)/%.o,$(wildcard *.c)) $(OUT)/native.o

# aten/ is built for each PyTorch, under the size of its CUDA library. pytorch.c asks for those outside .venv.
TORCH ?= $(firstword $(wildcard $(ROOT)/.venv/lib/python*/site-packages/torch))
ATEN := $(if $(wildcard $(TORCH)/lib/libtorch_cuda.so),$(OUT)/aten-$(shell stat -Lc %s $(TORCH)/lib/libtorch_cuda.so))
ATEN_FLAGS := -std=gnu++20 -fno-access-control -fvisibility=hidden -Wall -Wextra -Werror -fPIC -I. -isystem $(TORCH)/include

all: $(OUT)/libcuda.so.1 aten
aten: $(OUT)/aten.cc $(ATEN:=.so)

$(OUT)/libcuda.so.1: $(OBJECTS) exports.map
	$(CC) -shared -o $@.new $(OBJECTS) -Wl,-soname,libcuda.so.1,--version-script=exports.map,-Bsymbolic,-z,defs \
		-Wl,--as-needed $(LDFLAGS) -pthread -ldl -lm
	mv $@.new $@

$(OUT)/%.o: %.c Makefile | $(OUT)
	$(CC) $(C_FLAGS) $(COMMON) $(CFLAGS) -c -o $@ $<

$(OUT)/native.o: native.cu Makefile | $(OUT)
	$(CXX) $(KERNEL_FLAGS) $(COMMON) $(CXXFLAGS) -c -o $@ -x c++ $<

# Nearly all the time goes to PyTorch's headers, so the files are compiled as one, and not optimised.
$(OUT)/aten.cc: $(wildcard aten/*) arithmetic.h Makefile | $(OUT)
	rm -f $(OUT)/aten-*
	printf '#include "%s"\n' $(filter %.cc,$^) >$@

$(ATEN).so: $(OUT)/aten.cc
	$(CXX) $(ATEN_FLAGS) -c -o $(ATEN).o $<
	$(CXX) -shared -o $@.new $(ATEN).o -L$(TORCH)/lib -lc10 -ltorch_cpu -ltorch_cuda $(LDFLAGS)
	mv $@.new $@

$(OUT):
	mkdir -p $@

print-flags:
	@echo $(C_FLAGS)

.PHONY: all aten print-flags
-include $(OBJECTS:.o=.d)
