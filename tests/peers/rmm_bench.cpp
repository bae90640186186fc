// RMM's resources and the CUDA runtime's copies, on the workloads of Allocations.java and Copies.java.
#include <cuda_runtime_api.h>

#include <cmath>
#include <cstring>
#include <mutex>
#include <rmm/aligned.hpp>
#include <rmm/detail/error.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_async_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/detail/coalescing_free_list.hpp>
#include <rmm/mr/pinned_host_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "meter.hpp"

namespace {

cuda::stream_ref const stream{cudaStreamPerThread};

// The same seeded sequence as Workload.java.
class Workload {
 public:
  struct Request {
    std::uint32_t slot, size;
  };

  Workload(Options const& options, std::uint64_t seed) : requests_(length) {
    double min = options.number("min"), max = options.number("max");
    auto live = options.number("live");
    auto random = [&] { return (seed = seed * 6364136223846793005u + 1442695040888963407u) >> 33; };
    for (auto& request : requests_) {
      request.slot = random() % live;
      request.size = min * std::pow(max / min, random() / 0x1p31);
    }
  }

  Request next() { return requests_[position_++ % length]; }

  void print_checksum() const {
    std::int64_t sum = 0;
    for (auto request : requests_) sum = (sum * 31 + request.slot + request.size) % 1'000'000'007;
    std::printf("workload %ld\n", sum);
  }

 private:
  static constexpr std::size_t length = 1 << 14;
  std::vector<Request> requests_;
  std::size_t position_ = 0;
};

struct Block {
  void* address;
  std::size_t size;
};

// The part of RMM's pool that runs without a GPU: its lock and best-fit list, but none of its CUDA calls.
class FreeList {
 public:
  explicit FreeList(std::size_t size) { blocks_.insert({static_cast<char*>(std::malloc(size)), size, true}); }

  void* allocate(cuda::stream_ref, std::size_t size, std::size_t alignment) {
    size = rmm::align_up(size, alignment);
    std::lock_guard guard(mutex_);
    auto block = blocks_.get_block(size);
    if (!block.is_valid()) throw std::bad_alloc();
    if (block.size() > size) blocks_.insert({block.pointer() + size, block.size() - size, false});
    return block.pointer();
  }

  void deallocate(cuda::stream_ref, void* address, std::size_t size, std::size_t alignment) {
    std::lock_guard guard(mutex_);
    blocks_.insert({static_cast<char*>(address), rmm::align_up(size, alignment), false});
  }

 private:
  std::mutex mutex_;
  rmm::mr::detail::coalescing_free_list blocks_;
};

template <typename Resource>
void allocations(Options const& options, Resource resource) {
  auto take = [&](std::size_t size) { return Block{resource.allocate(stream, size, 256), size}; };
  auto give = [&](Block block) { resource.deallocate(stream, block.address, block.size, 256); };
  auto live = options.number("live");
  Workload(options, 0).print_checksum();

  if (options.is("case", "churn")) {
    run(options.number("threads"), true, [&](std::size_t thread) {
      Workload workload(options, thread);
      std::vector<Block> blocks(live);
      for (auto& block : blocks) block = take(workload.next().size);
      return [=]() mutable {
        auto request = workload.next();
        give(blocks[request.slot]);
        blocks[request.slot] = take(request.size);
        return 1;
      };
    });
  }

  // Thread 0 allocates into a ring of batches, and thread 1 frees from it.
  struct Batch {
    std::atomic<bool> full;
    Block blocks[32];
  };
  std::vector<Batch> ring(live / 32);
  run(2, true, [&](std::size_t thread) {
    return [&, producer = thread == 0, workload = Workload(options, 0)]() mutable {
      for (auto& batch : ring) {
        while (batch.full == producer) __builtin_ia32_pause();
        for (auto& block : batch.blocks) producer ? void(block = take(workload.next().size)) : give(block);
        batch.full = producer;
      }
      return producer ? 0 : live;
    };
  });
}

void pin(std::size_t size) {
  for (int repeat = 0; repeat < 3; repeat++) {
    void* memory;
    auto start = Clock::now();
    RMM_CUDA_TRY(cudaHostAlloc(&memory, size, cudaHostAllocDefault));
    report(nanos_since(start));
    RMM_CUDA_TRY(cudaFreeHost(memory));
  }
}

char* buffer(Options const& options, std::string const& end, std::size_t size) {
  void* memory;
  if (options.is(end, "device")) {
    RMM_CUDA_TRY(cudaMalloc(&memory, size));
    return static_cast<char*>(memory);
  }
  if (options.is(end, "pinned")) {
    RMM_CUDA_TRY(cudaHostAlloc(&memory, size, cudaHostAllocDefault));
  } else {
    memory = std::malloc(size);
  }
  return static_cast<char*>(std::memset(memory, 1, size));
}

// Copies `count` pieces and waits for them. Several pieces are scattered, so that no two can be joined.
void copies(Options const& options) {
  auto size = options.number("size"), count = options.number("count");
  auto span = (2 * count - 1) * size;
  char *from = buffer(options, "from", span), *to = buffer(options, "to", span);
  run(1, true, [&](std::size_t) {
    return [&] {
      for (std::size_t piece = 0; piece < count; piece++) {
        RMM_CUDA_TRY(cudaMemcpyAsync(to + piece * 7919 % count * 2 * size, from + piece * 2 * size, size,
                                     cudaMemcpyDefault, stream.get()));
      }
      stream.sync();
      return 1;
    };
  });
}

}  // namespace

int main(int argc, char** argv) {
  using namespace rmm::mr;
  Options options(argc, argv);
  auto pool = options.number("pool", 0);
  if (options.is("resource", "free-list")) allocations(options, FreeList(pool));

  RMM_CUDA_TRY(cudaFree(nullptr));
  if (options.is("case", "pin")) {
    pin(pool);
  } else if (options.is("case", "copy")) {
    copies(options);
  } else if (options.is("resource", "pinned")) {
    allocations(options, pool_memory_resource(pinned_host_memory_resource{}, pool, pool));
  } else if (options.is("resource", "async")) {
    allocations(options, cuda_async_memory_resource(pool, pool));
  } else if (options.is("resource", "pool")) {
    allocations(options, pool_memory_resource(cuda_memory_resource{}, pool, pool));
  } else if (options.is("resource", "arena")) {
    allocations(options, arena_memory_resource(cuda_memory_resource{}, pool));
  }
  _exit(0);
}
