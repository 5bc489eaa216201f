#include <algorithm>
#include <cstdio>
#include <string_view>

#include "qccl/stats.hpp"
#include "support/switches.hpp"
#include "support/text.hpp"

namespace qccl {

using detail::concat;

namespace {

std::string_view reason(std::uint64_t ExactCalls::* why) {
  if (why == &ExactCalls::dtype) return "dtype";
  if (why == &ExactCalls::link) return "link";
  return why == &ExactCalls::op ? "op" : "size";
}

}  // namespace

Counters::Counters(int rank) : rank_(rank), log_(detail::log_switch.on()) {}

void Counters::record(Collective collective, Format format, std::size_t logical_bytes,
                      std::size_t wire_bytes, ExactReason why_exact, std::int64_t saved_bytes,
                      std::chrono::nanoseconds time) {
  if (format.encoding == Encoding::exact) {
    format = exact;
    why_exact = nullptr;
  }
  if (log_) {
    const std::string line =
        concat(to_string(collective), " ", to_string(format), ", ", logical_bytes, " bytes, sent ",
               wire_bytes,
               why_exact != nullptr ? concat(", exact because of its ", reason(why_exact)) : "");
    std::fprintf(stderr, "qccl rank %d: %s\n", rank_, line.c_str());
  }

  const std::lock_guard lock(mutex_);
  auto counter = std::find_if(counters_.begin(), counters_.end(), [&](const Counter& c) {
    return c.collective == collective && c.format == format;
  });
  if (counter == counters_.end()) counter = counters_.insert(counter, {collective, format});
  ++counter->calls;
  counter->logical_bytes += logical_bytes;
  counter->wire_bytes += wire_bytes;
  counter->saved_bytes += saved_bytes;
  counter->time += time;
  if (why_exact != nullptr) ++(counter->exact.*why_exact);
}

void Counters::record_failure(const std::string& message) const {
  if (log_) std::fprintf(stderr, "qccl rank %d: %s\n", rank_, message.c_str());
}

std::vector<Counter> Counters::read() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

void Counters::reset() {
  const std::lock_guard lock(mutex_);
  counters_.clear();
}

}  // namespace qccl
