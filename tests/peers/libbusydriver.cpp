// Stands in for a CUDA driver whose queued work never ends, and counts the calls about events.
// Its device addresses have no memory behind them.
#include <pinion.h>

#include <atomic>

#include "libpoordriver.cpp"

namespace {
constexpr int not_ready = 600;
std::atomic<int> event_calls;
std::atomic<size_t> next_address{size_t{1} << 40};

int counted(int status) {
  event_calls++;
  return status;
}
}  // namespace

extern "C" {
int cuMemGetInfo_v2(size_t* free, size_t* total) { return cuDeviceTotalMem_v2(free, 0) + cuDeviceTotalMem_v2(total, 0); }
int cuMemAlloc_v2(size_t* address, size_t bytes) { return give(address, next_address.fetch_add(bytes)); }
int cuMemFree_v2(size_t) { return 0; }
int cuStreamCreate(void** stream, unsigned) { return give<void*>(stream, &object); }
int cuStreamDestroy_v2(void*) { return 0; }
int cuStreamGetId(size_t stream, size_t* id) { return give(id, stream); }
int cuStreamQuery(void*) { return not_ready; }
int cuStreamSynchronize(void*) { return 0; }
int cuStreamWaitEvent(void*, void*, unsigned) { return counted(0); }
int cuEventCreate(void** event, unsigned) { return give<void*>(event, &object); }
int cuEventDestroy_v2(void*) { return 0; }
int cuEventRecord(void*, void*) { return 0; }
int cuEventQuery(void*) { return counted(not_ready); }

int Java_dev_pinion_memory_ProcessTest_00024Churner_churn(void*, void*, int64_t handle, int rounds) {
  const pinion_resource* resource = pinion_from_handle(handle);
  int stream;
  event_calls = 0;
  for (int round = 0; round < rounds; round++) {
    void* pointer;
    if (pinion_allocate(resource, 256, &stream, &pointer) != PINION_OK) return -1;
    if (pinion_deallocate(resource, pointer, &stream) != PINION_OK) return -1;
  }
  return event_calls;
}
}
