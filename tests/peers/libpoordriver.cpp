// Stands in for a CUDA driver that lacks features: it has one GPU, no streams and no profiler.
// POOR_DRIVER_POOLS=1 gives it memory pools, but no shareable handles.
#include <cstddef>
#include <cstdlib>
#include <cstring>

namespace {
thread_local void* current;
int object;

template <typename T>
int give(T* out, T value) {
  *out = value;
  return 0;
}
}  // namespace

extern "C" {
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, 12000); }
int cuGetErrorString(int, const char** text) { return give(text, "refused"); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, size_t{1} << 30); }
int cuDevicePrimaryCtxRetain(void** context, int) { return give<void*>(context, &object); }
int cuCtxGetCurrent(void** context) { return give(context, current); }
int cuCtxSetCurrent(void* context) { return give(&current, context); }
int cuCtxGetDevice(int* device) { return give(device, 0); }
int cuMemPoolSetAttribute(void*, int, void*) { return 0; }
int cuMemPoolGetAttribute(void*, int, size_t* value) { return give(value, size_t{0}); }
int cuMemPoolDestroy(void*) { return 0; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const int memory_pools_supported = 115;
  return give<int>(value, attribute == memory_pools_supported && std::getenv("POOR_DRIVER_POOLS") != nullptr);
}

int cuMemPoolCreate(void** pool, const int* properties) {
  const int handle_types = properties[1], not_supported = 801;
  return handle_types == 0 ? give<void*>(pool, &object) : not_supported;
}
}
