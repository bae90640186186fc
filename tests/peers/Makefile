# Programs on the released RMM, UCXX and UCX. Gradle runs this with:
#   WHEELS  where requirements.txt is unpacked
#   UCX     where the UCX wheel is unpacked
#   OUT     the folder to fill, which can then be moved to another machine
# NAME_bench.cpp and NAME_test.cpp become bin/NAME_bench and bin/NAME_test; libNAME.cpp becomes bin/libNAME.so.

CXXFLAGS = -std=c++20 -O3 -DNDEBUG -DCUDA_API_PER_THREAD_DEFAULT_STREAM -DUCXX_ENABLE_CCCL -pthread -Wall -Wextra -Werror \
	-I ../../include $(addprefix -isystem ,$(UCX)/libucx/include \
	$(addprefix $(WHEELS)/,librmm/include librmm/include/rapids libucxx/include rapids_logger/include nvidia/cu13/include))
LDFLAGS = -s -L $(OUT)/lib -L $(OUT)/libucx/lib -Wl,--as-needed,--disable-new-dtags,-rpath,'$$ORIGIN/../lib:$$ORIGIN/../libucx/lib'
LDLIBS = -lrmm -lrapids_logger -lucxx -l:libcudart.so.13 -l:libucp.so.0 -l:libuct.so.0 -l:libucs.so.0 -l:libucm.so.0

LIBRARIES = librmm/lib64/librmm.so libucxx/lib64/libucxx.so rapids_logger/lib64/librapids_logger.so nvidia/cu13/lib/libcudart.so.13
UCX_BINARIES = bin/ucx_perftest $(addprefix lib/,$(addsuffix .so.0,libucm libucs libuct libucp ucx/libuct_cma ucx/libuct_cuda))
RUNTIME = $(OUT)/lib/.complete

# libucxx does not find UCX through its user's search path, so its users load UCX themselves.
$(OUT)/bin/ucxx_%: LDLIBS += -Wl,--no-as-needed -l:libucp.so.0

.PHONY: benchmarks tests
benchmarks: $(patsubst %.cpp,$(OUT)/bin/%,$(wildcard *_bench.cpp))
tests: $(RUNTIME) $(patsubst %.cpp,$(OUT)/bin/%,$(wildcard *_test.cpp)) $(patsubst %.cpp,$(OUT)/bin/%.so,$(wildcard lib*.cpp))

$(OUT)/bin/%_bench: %_bench.cpp $(wildcard *.hpp) $(RUNTIME)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< $(LDLIBS)

$(OUT)/bin/%_test: %_test.cpp $(wildcard ../../include/*.h) $(RUNTIME)
	$(CXX) $(CXXFLAGS) -O0 $(LDFLAGS) -o $@ $< $(LDLIBS)

$(OUT)/bin/lib%.so: lib%.cpp $(wildcard ../../include/*.h) $(RUNTIME)
	$(CXX) $(CXXFLAGS) -O0 -shared -fPIC $(LDFLAGS) -o $@ $< $(LDLIBS)

$(OUT)/bin/libbusydriver.so: libpoordriver.cpp

# The peers get UCX as released, with its own settings and CUDA hooks, rather than the jar's selection.
$(RUNTIME): requirements.txt ../../gradle/ucx-wheel.txt
	mkdir -p $(OUT)/bin $(OUT)/lib $(OUT)/libucx/bin $(OUT)/libucx/lib/ucx
	cp $(addprefix $(WHEELS)/,$(LIBRARIES)) $(OUT)/lib
	cd $(UCX) && cp -r --parents libucx_cu12.libs libucx/etc libucx/lib/ucx/libucm_cuda.so.0 $(OUT)
	for file in $(UCX_BINARIES); do strip -o $(OUT)/libucx/$$file $(UCX)/libucx/$$file || exit; done
	touch $@
