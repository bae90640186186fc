// The traffic patterns of Exchange.java. The server listens on loopback, receives and measures.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "meter.hpp"

// Host memory like that of Pinion's pool: in huge pages, and touched.
inline char* host_buffer(std::size_t size) {
  constexpr std::size_t huge_page = 2 << 20;
  size = (size + huge_page - 1) / huge_page * huge_page;
  void* memory = std::aligned_alloc(huge_page, size);
  madvise(memory, size, MADV_HUGEPAGE);
  return static_cast<char*>(std::memset(memory, 1, size));
}

// What one thread has in flight: a slot for each message, and a last one for the acknowledgement.
struct Slots {
  Slots(Options const& options, std::size_t thread)
      : size(options.number("size")),
        stride((size + 255) / 256 * 256),
        ack(options.number("window", 2)),
        first_tag(2 * thread) {}

  std::size_t length(std::size_t slot) const { return slot == ack ? sizeof(signal) : size; }
  std::uint64_t tag(std::size_t slot) const { return first_tag + (slot == ack); }
  void* address(std::size_t slot) { return slot == ack ? static_cast<void*>(&signal) : memory + slot * stride; }

  std::size_t size, stride, ack;
  std::uint64_t first_tag, signal = 0;
  char* memory = nullptr;
};

// Without a window, the two sides answer each other's messages. With one, the client sends that many
// and the server acknowledges them. A link has send(slot), receive(slot) and wait(slot).
template <typename MakeLink>
[[noreturn]] void exchange(Options const& options, MakeLink make_link) {
  bool server = !options.has("port");
  auto window = options.number("window", 0);
  run(options.number("threads", 1), server, [&](std::size_t thread) {
    return [=, link = make_link(thread)]() mutable -> std::size_t {
      if (window == 0) {
        link.receive(0);
        if (!server) link.wait(0);
        link.send(1);
        link.wait(1);
        if (server) link.wait(0);
        return 2;
      }
      if (!server) link.receive(window);
      for (std::size_t slot = 0; slot < window; slot++) server ? link.receive(slot) : link.send(slot);
      for (std::size_t slot = 0; slot < window; slot++) link.wait(slot);
      if (server) link.send(window);
      link.wait(window);
      return window;
    };
  });
}
