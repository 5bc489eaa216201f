#pragma once

// Ranks as threads, for faults that need no process of their own.

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "qccl/qccl.hpp"

namespace qccl::faults {

using namespace std::chrono_literals;
using Transports = std::vector<std::unique_ptr<Transport>>;

/// Only a bug reaches this timeout, and its error then fails the test.
inline constexpr Config patient{.timeout = 30s};

/// The kind and message of what `call` throws, or nothing.
inline std::string error_of(const std::function<void()>& call) {
  try {
    call();
    return "";
  } catch (const ArgumentError& error) {
    return std::string("ArgumentError: ") + error.what();
  } catch (const TransportError& error) {
    return std::string("TransportError: ") + error.what();
  } catch (const TimeoutError& error) {
    return std::string("TimeoutError: ") + error.what();
  }
}

/// Runs `body` on a thread and communicator for each transport, and returns each one's error.
inline std::vector<std::string> errors_of(Transports transports,
                                          const std::function<void(Communicator&)>& body,
                                          const Config& config = patient) {
  std::vector<std::future<std::string>> threads;
  for (auto& transport : transports) {
    threads.push_back(std::async(std::launch::async, error_of, [&] {
      Communicator comm(std::move(transport), config);
      body(comm);
    }));
  }
  std::vector<std::string> errors;
  errors.reserve(threads.size());
  for (auto& thread : threads) errors.push_back(thread.get());
  return errors;
}

}  // namespace qccl::faults
