// The C++ side of the benchmark harness; Meter.java and Options.java are the Java side.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

using Clock = std::chrono::steady_clock;

// The key=value arguments of a case. The process ends when the harness closes its standard input.
class Options {
 public:
  Options(int argc, char** argv) {
    for (std::string argument : std::vector<std::string>(argv + 1, argv + argc)) {
      auto split = argument.find('=');
      values_[argument.substr(0, split)] = argument.substr(split + 1);
    }
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::thread([] {
      for (char ignored; read(STDIN_FILENO, &ignored, 1) > 0;) {
      }
      _exit(1);
    }).detach();
  }

  bool has(std::string const& key) const { return values_.contains(key); }
  bool is(std::string const& key, std::string const& value) const { return has(key) && values_.at(key) == value; }
  std::size_t number(std::string const& key) const { return std::stoull(values_.at(key)); }
  std::size_t number(std::string const& key, std::size_t otherwise) const { return has(key) ? number(key) : otherwise; }

 private:
  std::map<std::string, std::string> values_;
};

inline double nanos_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

inline void report(double sample) { std::printf("sample %.3f\n", sample); }

// Repeats `make_step(thread)` on each thread for good. A step returns how many operations it did. If
// `measure` is set, prints the wall time per operation of several periods and ends the process.
template <typename MakeStep>
[[noreturn]] void run(std::size_t threads, bool measure, MakeStep make_step) {
  using namespace std::chrono_literals;
  struct alignas(128) Counter {
    std::atomic<std::uint64_t> value{0};
  };
  std::vector<Counter> counters(threads);
  std::atomic<std::size_t> started{0};
  for (std::size_t thread = 0; thread < threads; thread++) {
    std::thread([&, thread] {
      auto step = make_step(thread);
      started++;
      for (std::uint64_t done = 0;;) counters[thread].value.store(done += step(), std::memory_order_relaxed);
    }).detach();
  }
  while (!measure || started < threads) std::this_thread::sleep_for(100ms);

  auto total = [&] {
    std::uint64_t sum = 0;
    for (auto& counter : counters) sum += counter.value.load(std::memory_order_relaxed);
    return sum;
  };
  // Periods begin and end just after a step does, so that slow steps are not cut in two.
  auto next_total = [&](auto wait) {
    std::this_thread::sleep_for(wait);
    for (auto before = total(); total() == before;) std::this_thread::sleep_for(20us);
    return total();
  };
  auto done = next_total(300ms);
  auto start = Clock::now();
  for (int period = 0; period < 7; period++) {
    auto before = std::exchange(done, next_total(100ms));
    report(nanos_since(start) / double(done - before));
    start = Clock::now();
  }
  _exit(0);
}
