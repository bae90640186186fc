// UCXX at its fastest: failure detection is off, which keeps UCX on shared memory. With a progress thread,
// the harness tries each way to submit and to wait.
#include <cuda_runtime_api.h>
#include <ucxx/api.h>

#include "exchange.hpp"

namespace {

constexpr std::size_t frames = 4;

struct Connection {
  explicit Connection(Options const& options)
      : context(ucxx::contextBuilder(ucxx::Context::defaultFeatureFlags).build()),
        worker(context->workerBuilder().delayedSubmission(options.is("submit", "delayed")).build()),
        inline_progress(options.is("mode", "caller")) {
    if (options.has("port")) {
      endpoint = worker->endpointBuilder("127.0.0.1", options.number("port")).endpointErrorHandling(false).build();
    } else {
      static ucp_conn_request_h request;
      listener = worker->listenerBuilder(0, [](auto arrived, void*) { request = arrived; }, nullptr)
                     .host("127.0.0.1")
                     .build();
      std::printf("port %d\n", listener->getPort());
      while (request == nullptr) worker->progressOnce();
      endpoint = listener->endpointBuilder(request).endpointErrorHandling(false).build();
    }
    if (!inline_progress) worker->startProgressThread(options.is("mode", "polling"));
  }

  void idle() const {
    if (inline_progress) {
      worker->progressOnce();
    } else {
      std::this_thread::yield();
    }
  }

  void wait(std::shared_ptr<ucxx::Request> const& request) const {
    while (!request->isCompleted()) idle();
    request->checkError();
  }

  std::shared_ptr<ucxx::Context> context;
  std::shared_ptr<ucxx::Worker> worker;
  std::shared_ptr<ucxx::Listener> listener;
  std::shared_ptr<ucxx::Endpoint> endpoint;
  bool inline_progress;
};

char* buffer(Options const& options, std::size_t size) {
  auto side = options.has("port") ? "from" : "into";
  if (!options.has(side)) return host_buffer(size);
  void* memory;
  auto status = options.is(side, "async")   ? cudaMallocAsync(&memory, size, cudaStreamPerThread)
                : options.is(side, "plain") ? cudaMalloc(&memory, size)
                                            : cudaMallocHost(&memory, size);
  if (status != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) {
    throw std::runtime_error(cudaGetErrorString(cudaGetLastError()));
  }
  return static_cast<char*>(memory);
}

class Link : Slots {
 public:
  Link(Options const& options, std::size_t thread, Connection const& connection)
      : Slots(options, thread),
        connection_(connection),
        endpoint_(*connection.endpoint),
        kind_(options.is("op", "stream") ? stream
              : options.is("op", "am")   ? am
              : options.is("op", "multi") ? multi
              : options.is("op", "future") ? callback
                                           : plain),
        sleeps_(options.is("wait", "sleep")),
        requests_(ack + 1),
        called_(ack + 1) {
    memory = buffer(options, ack * stride);
  }

  void send(std::size_t slot) {
    auto& request = requests_[slot];
    switch (kind(slot)) {
      case stream: request = endpoint_.streamSendBuilder(address(slot), size).build(); break;
      case am: request = endpoint_.amSendBuilder(address(slot), size, UCS_MEMORY_TYPE_HOST).build(); break;
      case multi:
        request = endpoint_
                      .tagMultiSendBuilder(std::vector<void const*>(frames, address(slot)), std::vector(frames, size),
                                           std::vector(frames, 0), ucxx::Tag{tag(slot)})
                      .build();
        break;
      default: post(slot, endpoint_.tagSendBuilder(address(slot), length(slot), ucxx::Tag{tag(slot)}));
    }
  }

  void receive(std::size_t slot) {
    auto& request = requests_[slot];
    ucxx::Tag wanted{tag(slot)};
    switch (kind(slot)) {
      case stream: request = endpoint_.streamRecvBuilder(address(slot), size).build(); break;
      case am: request = endpoint_.amRecvBuilder().build(); break;
      case multi: request = endpoint_.tagMultiRecvBuilder(wanted, ucxx::TagMaskFull).build(); break;
      default: post(slot, endpoint_.tagRecvBuilder(address(slot), length(slot), wanted, ucxx::TagMaskFull));
    }
  }

  void wait(std::size_t slot) {
    if (sleeps_) called_[slot].wait(0);
    while (calls_back(slot) && !called_[slot].exchange(0)) connection_.idle();
    connection_.wait(requests_[slot]);
  }

 private:
  enum Kind { plain, callback, stream, am, multi };

  Kind kind(std::size_t slot) const { return slot == ack ? plain : kind_; }

  bool calls_back(std::size_t slot) const { return sleeps_ || kind(slot) == callback; }

  void post(std::size_t slot, ucxx::RequestTagBuilder builder) {
    if (calls_back(slot)) {
      builder.callbackFunction([flag = &called_[slot]](auto, auto) {
        *flag = 1;
        flag->notify_one();
      });
    }
    requests_[slot] = builder.build();
  }

  Connection const& connection_;
  ucxx::Endpoint& endpoint_;
  Kind kind_;
  bool sleeps_;
  std::vector<std::shared_ptr<ucxx::Request>> requests_;
  std::vector<std::atomic<int>> called_;
};

// The client lends its memory, and the server writes or reads a window of it and then flushes.
[[noreturn]] void one_sided(Options const& options, Connection const& connection) {
  Slots slots(options, 0);
  slots.memory = host_buffer(slots.ack * slots.stride);
  auto& endpoint = *connection.endpoint;
  if (options.has("port")) {
    auto handle = connection.context->memoryHandleBuilder(slots.ack * slots.stride)
                      .buffer(options.has("mapped") ? nullptr : slots.memory)
                      .build();
    auto key = handle->remoteKeyBuilder().build();
    auto bytes = key->serialize();
    connection.wait(endpoint.amSendBuilder(bytes.data(), bytes.size(), UCS_MEMORY_TYPE_HOST).build());
    while (true) connection.idle();
  }
  auto message = endpoint.amRecvBuilder().build();
  connection.wait(message);
  auto bytes = message->getRecvBuffer();
  auto key = endpoint.remoteKeyBuilder({static_cast<char*>(bytes->data()), bytes->getSize()}).build();
  run(1, true, [&](std::size_t) {
    return [&, put = options.is("op", "put"), requests = std::vector<std::shared_ptr<ucxx::Request>>(slots.ack)]() mutable {
      for (std::size_t slot = 0; slot < slots.ack; slot++) {
        auto remote = key->getBaseAddress() + slot * slots.stride;
        requests[slot] = put ? endpoint.memPutBuilder(slots.address(slot), slots.size, remote, key->getHandle()).build()
                             : endpoint.memGetBuilder(slots.address(slot), slots.size, remote, key->getHandle()).build();
      }
      for (auto& request : requests) connection.wait(request);
      if (put) connection.wait(endpoint.flushBuilder().build());
      return slots.ack;
    };
  });
}

}  // namespace

int main(int argc, char** argv) {
  Options options(argc, argv);
  if (options.has("into")) cudaFree(nullptr);
  Connection connection(options);
  if (options.is("op", "put") || options.is("op", "get")) one_sided(options, connection);
  exchange(options, [&](std::size_t thread) { return Link(options, thread, connection); });
}
