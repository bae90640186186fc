// Takes over the JVM's signals as it is loaded, as some of libfabric's dependencies do.

#include <csignal>
#include <cstdio>
#include <initializer_list>
#include <unistd.h>

__attribute__((constructor)) static void grab() {
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGINT, SIGTERM}) {
    std::signal(number, [](int) { _exit(99); });
  }
  std::puts("tried to take the signals");
  std::fflush(stdout);
}
