// Native code for the memory tests: GPU work that Pinion does not know of, and RMM on pinion.h.
// The JNI methods take only primitives, so jni.h is not needed.
#include <cuda_runtime_api.h>
#include <pinion.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <rmm/device_buffer.hpp>
#include <rmm/error.hpp>
#include <rmm/mr/callback_memory_resource.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <thread>
#include <vector>

#define PROBE(type, name, ...) \
  extern "C" type Java_dev_pinion_memory_Probe_##name(void*, void* __VA_OPT__(, ) __VA_ARGS__)

namespace {
std::atomic<bool> held;

// Gives up after a while, so that a test that waits for it by mistake fails instead of hanging.
void wait_while_held(void*) {
  for (int i = 0; i < 8000 && held; i++) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  held = false;
}

rmm::mr::callback_memory_resource as_rmm(const pinion_resource* resource) {
  auto allocate = [resource](std::size_t bytes, cuda::stream_ref stream, void*) {
    void* pointer;
    if (pinion_allocate(resource, bytes, stream.get(), &pointer) != PINION_OK) {
      throw rmm::out_of_memory(pinion_last_error(resource));
    }
    return pointer;
  };
  auto deallocate = [resource](void* pointer, std::size_t, cuda::stream_ref stream, void*) {
    pinion_deallocate(resource, pointer, stream.get());
  };
  return {allocate, deallocate};
}

// Returns 0, or the number of the step that failed.
int use_through_rmm(const pinion_resource* resource, size_t bytes, size_t too_many, cudaStream_t stream) {
  std::vector<char> sent(bytes, 42), received(bytes);
  rmm::device_buffer buffer(sent.data(), bytes, cuda::stream_ref(stream));
  rmm::device_buffer copy(buffer, cuda::stream_ref(stream));
  cudaMemcpyAsync(received.data(), copy.data(), bytes, cudaMemcpyDefault, stream);
  if (cudaStreamSynchronize(stream) != cudaSuccess || received != sent) return 1;
  try {
    rmm::device_buffer refused(too_many, cuda::stream_ref(stream));
    return 2;
  } catch (const rmm::out_of_memory& error) {
    if (std::strstr(error.what(), "requested") == nullptr) return 3;
  }
  return pinion_deallocate(resource, sent.data(), stream) == PINION_FAILED ? 0 : 4;
}
}  // namespace

PROBE(int, stall, cudaStream_t stream) {
  held = true;
  return cudaLaunchHostFunc(stream, wait_while_held, nullptr);
}

PROBE(bool, release) { return held.exchange(false); }

PROBE(int, copy, void* to, void* from, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

PROBE(bool, isPinned, void* address) {
  cudaPointerAttributes attributes;
  return cudaPointerGetAttributes(&attributes, address) == cudaSuccess && attributes.type == cudaMemoryTypeHost;
}

PROBE(void*, malloc, size_t bytes) {
  void* pointer = nullptr;
  cudaMalloc(&pointer, bytes);
  return pointer;
}

PROBE(cudaMemPool_t, createPool) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  cudaMemPoolCreate(&pool, &properties);
  return pool;
}

// Runs on a thread that the JVM does not know: on a stream of its own, then on the default one.
PROBE(int, useThroughRmm, int64_t handle, size_t bytes, size_t too_many) {
  int failed = 0;
  std::thread([&] {
    const pinion_resource* resource = pinion_from_handle(handle);
    rmm::mr::set_current_device_resource(as_rmm(resource));
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    failed = use_through_rmm(resource, bytes, too_many, stream);
    cudaStreamDestroy(stream);
    if (failed == 0) failed = use_through_rmm(resource, bytes, too_many, nullptr);
    rmm::mr::reset_current_device_resource();
  }).join();
  return failed;
}

PROBE(int, allocateAndFree, int64_t handle, size_t bytes, bool pinned) {
  const pinion_resource* resource = pinion_from_handle(handle);
  void* pointer;
  int status = pinned ? pinion_allocate_pinned(resource, bytes, &pointer) : pinion_allocate(resource, bytes, nullptr, &pointer);
  if (status != PINION_OK) return status;
  if (!pinned) return pinion_deallocate(resource, pointer, nullptr);
  return Java_dev_pinion_memory_Probe_isPinned(nullptr, nullptr, pointer) ? pinion_deallocate_pinned(resource, pointer) : -1;
}
