#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "qccl/error.hpp"
#include "qccl/transport.hpp"

namespace qccl::test {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

/// Fresh transports for three ranks. Under MPI only this process's own is not null, and the others
/// are driven by the same code in the other processes.
using World = std::vector<std::unique_ptr<Transport>>;
inline constexpr int world_size = 3;

/// Defined by each test program, for its transport.
World make_world();

/// Returns once every process has got here. With one process it does nothing.
void synchronize();

/// Bytes that differ from place to place and from seed to seed.
inline Bytes pattern(std::size_t size, std::size_t seed) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = std::byte(i * 131 + i / 251 + seed * 17 + 1);
  return bytes;
}

inline Wait within(Clock::duration time) { return {Clock::now() + time}; }

/// A deadline that only a bug reaches.
inline Wait patiently() { return within(20s); }

inline std::unique_ptr<Flight> send(Transport& from, int peer, std::span<std::byte> data,
                                    int channel = 0) {
  const Message message{peer, channel, data.data(), data.size()};
  return from.post({.sends = {&message, 1}});
}

inline std::unique_ptr<Flight> receive(Transport& to, int peer, std::span<std::byte> data,
                                       int channel = 0) {
  const Message message{peer, channel, data.data(), data.size()};
  return to.post({.receives = {&message, 1}});
}

}  // namespace qccl::test
