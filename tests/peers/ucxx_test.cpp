// A peer on the released UCXX, for UcxxInteropTest. It listens on loopback, or connects to the port that it is
// given, and then does what each line of its standard input says. It prints what it understood of each message,
// and answers with every byte inverted.
#include <ucxx/api.h>
#include <unistd.h>

#include <future>
#include <iostream>
#include <span>

namespace {

using Bytes = std::span<unsigned char>;

constexpr ucxx::Tag incoming{0x8000'0000'0000'0001}, outgoing{0x8000'0000'0000'0002};

Bytes bytes_of(std::shared_ptr<ucxx::Buffer> const& buffer) {
  return {static_cast<unsigned char*>(buffer->data()), buffer->getSize()};
}

void invert(Bytes bytes) {
  for (auto& byte : bytes) byte = ~byte;
}

template <typename Request>
std::shared_ptr<Request> finished(std::shared_ptr<Request> request) {
  while (!request->isCompleted()) usleep(100);
  request->checkError();
  return request;
}

class Peer {
 public:
  explicit Peer(char const* port)
      : context_(ucxx::contextBuilder(ucxx::Context::defaultFeatureFlags).build()),
        worker_(context_->workerBuilder().build()) {
    worker_->registerAmReceiverCallback({"cpp", 7}, [this](auto request, auto) { called_.set_value(request); });
    if (port != nullptr) {
      endpoint_ = worker_->endpointBuilder("127.0.0.1", std::stoi(port)).build();
    } else {
      static ucp_conn_request_h request;
      listener_ = worker_->listenerBuilder(0, [](auto arrived, void*) { request = arrived; }, nullptr)
                      .host("127.0.0.1")
                      .build();
      std::cout << "port " << listener_->getPort() << std::endl;
      while (request == nullptr) worker_->progress();
      endpoint_ = listener_->endpointBuilder(request).build();
    }
    worker_->startProgressThread();
  }

  void tag(std::size_t size) {
    std::vector<unsigned char> message(size + 1);
    finished(endpoint_->tagRecvBuilder(message.data(), size, incoming, ucxx::TagMaskFull).build());
    invert(message);
    finished(endpoint_->tagSendBuilder(message.data(), size, outgoing).build());
  }

  void stream(std::size_t size) {
    std::vector<unsigned char> message(size);
    finished(endpoint_->streamRecvBuilder(message.data(), size).build());
    invert(message);
    finished(endpoint_->streamSendBuilder(message.data(), size).build());
  }

  void active_message(bool callback) {
    std::shared_ptr<ucxx::Request> request;
    ucxx::AmSendParams reply;
    if (callback) {
      request = called_.get_future().get();
      called_ = {};
      reply.receiverCallbackInfo = ucxx::AmReceiverCallbackInfo("java", 8);
    } else {
      request = finished(endpoint_->amRecvBuilder().build());
    }
    auto payload = bytes_of(request->getRecvBuffer());
    std::cout << "message " << payload.size() << " '" << request->getRecvHeader() << "'" << std::endl;
    invert(payload);
    reply.setUserHeader("re: " + request->getRecvHeader());
    finished(endpoint_->amSendBuilder(payload.data(), payload.size(), reply).build());
  }

  void frames() {
    auto request = finished(endpoint_->tagMultiRecvBuilder(incoming, ucxx::TagMaskFull).build());
    std::vector<void const*> addresses;
    std::vector<std::size_t> sizes;
    for (auto& part : request->_bufferRequests) {
      if (part->buffer == nullptr) continue;
      auto frame = bytes_of(part->buffer);
      invert(frame);
      addresses.push_back(frame.data());
      sizes.push_back(frame.size());
    }
    std::cout << "frames " << sizes.size() << std::endl;
    finished(endpoint_->tagMultiSendBuilder(addresses, sizes, std::vector(sizes.size(), 0), outgoing).build());
  }

  // Sends the key of some memory, and inverts that memory once the other side says that it has written to it.
  void lend(std::size_t size) {
    lent_.resize(size);
    handle_ = context_->memoryHandleBuilder(size).buffer(lent_.data()).build();
    auto key = handle_->remoteKeyBuilder().build()->serialize();
    finished(endpoint_->amSendBuilder(key.data(), key.size(), UCS_MEMORY_TYPE_HOST).build());
    finished(endpoint_->amRecvBuilder().build());
    invert(lent_);
  }

  // Receives a key, and inverts the memory behind it with a get and a put.
  void borrow() {
    auto key = receive_key();
    std::vector<unsigned char> copy(key->getSize());
    finished(endpoint_->memGetBuilder(copy.data(), copy.size(), key).build());
    invert(copy);
    finished(endpoint_->memPutBuilder(copy.data(), copy.size(), key).build());
    finished(endpoint_->flushBuilder().build());
  }

  // Receives a key, and says how a put or a get of all its memory ends.
  void attempt(bool put) {
    auto key = receive_key();
    std::vector<unsigned char> copy(key->getSize());
    try {
      if (put) finished(endpoint_->memPutBuilder(copy.data(), copy.size(), key).build());
      if (!put) finished(endpoint_->memGetBuilder(copy.data(), copy.size(), key).build());
      finished(endpoint_->flushBuilder().build());
      std::cout << "it succeeded" << std::endl;
    } catch (ucxx::Error const&) {
      std::cout << "it failed" << std::endl;
    }
  }

 private:
  std::shared_ptr<ucxx::RemoteKey> receive_key() {
    auto serialized = finished(endpoint_->amRecvBuilder().build())->getRecvBuffer();
    auto key = endpoint_->remoteKeyBuilder({static_cast<char*>(serialized->data()), serialized->getSize()}).build();
    std::cout << "key " << key->getSize() << std::endl;
    return key;
  }

  std::shared_ptr<ucxx::Context> context_;
  std::shared_ptr<ucxx::Worker> worker_;
  std::shared_ptr<ucxx::Listener> listener_;
  std::shared_ptr<ucxx::Endpoint> endpoint_;
  std::shared_ptr<ucxx::MemoryHandle> handle_;
  std::vector<unsigned char> lent_;
  std::promise<std::shared_ptr<ucxx::Request>> called_;
};

}  // namespace

int main(int, char** argv) {
  Peer peer(argv[1]);
  std::string command;
  for (std::size_t size; std::cin >> command >> size;) {
    if (command == "tag") peer.tag(size);
    if (command == "stream") peer.stream(size);
    if (command == "am" || command == "callback") peer.active_message(command == "callback");
    if (command == "frames") peer.frames();
    if (command == "lend") peer.lend(size);
    if (command == "borrow") peer.borrow();
    if (command == "put" || command == "get") peer.attempt(command == "put");
    std::cout << "done" << std::endl;
  }
  _exit(0);
}
