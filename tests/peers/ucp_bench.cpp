// Tag messages on UCX's C API with nothing on top: one thread, no failure detection.
#include <arpa/inet.h>
#include <ucp/api/ucp.h>

#include <stdexcept>

#include "exchange.hpp"

namespace {

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

ucp_worker_h create_worker() {
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES;
  params.features = UCP_FEATURE_TAG;
  ucp_context_h context;
  check(ucp_init(&params, nullptr, &context));
  ucp_worker_params_t worker_params{};
  ucp_worker_h worker;
  check(ucp_worker_create(context, &worker_params, &worker));
  return worker;
}

ucp_ep_h connect(Options const& options, ucp_worker_h worker) {
  sockaddr_in address{AF_INET, htons(options.number("port", 0)), {htonl(INADDR_LOOPBACK)}, {}};
  ucs_sock_addr_t socket{reinterpret_cast<sockaddr*>(&address), sizeof(address)};
  ucp_ep_params_t params{};
  if (options.has("port")) {
    params.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR;
    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    params.sockaddr = socket;
  } else {
    ucp_listener_params_t listen{};
    listen.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER;
    listen.sockaddr = socket;
    listen.conn_handler = {[](auto request, void* to) { *static_cast<ucp_conn_request_h*>(to) = request; },
                           &params.conn_request};
    ucp_listener_h listener;
    check(ucp_listener_create(worker, &listen, &listener));
    ucp_listener_attr_t bound{UCP_LISTENER_ATTR_FIELD_SOCKADDR, {}};
    check(ucp_listener_query(listener, &bound));
    std::memcpy(&address, &bound.sockaddr, sizeof(address));
    std::printf("port %d\n", ntohs(address.sin_port));
    while (params.conn_request == nullptr) ucp_worker_progress(worker);
    params.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
  }
  ucp_ep_h endpoint;
  check(ucp_ep_create(worker, &params, &endpoint));
  return endpoint;
}

class Link : Slots {
 public:
  explicit Link(Options const& options)
      : Slots(options, 0), worker_(create_worker()), endpoint_(connect(options, worker_)), requests_(ack + 1) {
    memory = host_buffer(ack * stride);
    params_.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params_.memory_type = UCS_MEMORY_TYPE_HOST;
  }

  void send(std::size_t slot) {
    requests_[slot] = ucp_tag_send_nbx(endpoint_, address(slot), length(slot), tag(slot), &params_);
  }

  void receive(std::size_t slot) {
    requests_[slot] = ucp_tag_recv_nbx(worker_, address(slot), length(slot), tag(slot), ~0ul, &params_);
  }

  void wait(std::size_t slot) {
    void* request = requests_[slot];
    if (!UCS_PTR_IS_PTR(request)) return check(UCS_PTR_STATUS(request));
    while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker_);
    check(ucp_request_check_status(request));
    ucp_request_free(request);
  }

 private:
  ucp_worker_h worker_;
  ucp_ep_h endpoint_;
  std::vector<void*> requests_;
  ucp_request_param_t params_{};
};

}  // namespace

int main(int argc, char** argv) {
  Options options(argc, argv);
  exchange(options, [&](std::size_t) { return Link(options); });
}
