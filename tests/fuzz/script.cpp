#include "script.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "target.hpp"

namespace qccl::fuzz {
namespace {

/// Keeps qccl on the caller's thread, and away from the machine's shared memory.
constexpr TransportTraits scripted{.concurrent = false, .in_process = true};
constexpr std::size_t prefix_bytes = 3;

class Recorder final : public Transport {
 public:
  Recorder(Transport& inner, int listener, std::string& script)
      : inner_(inner), listener_(listener), script_(script) {}

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  TransportTraits traits() const override { return scripted; }
  void abort() noexcept override { inner_.abort(); }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    for (const Message& message : batch.sends) {
      if (message.peer != listener_) continue;
      require(message.bytes >> 16 == 0, "a recorded message's length fits two bytes");
      script_ += {char(rank()), char(message.bytes), char(message.bytes >> 8)};
      script_.append(reinterpret_cast<const char*>(message.data), message.bytes);
    }
    return inner_.post(batch);
  }

 private:
  Transport& inner_;
  int listener_;
  std::string& script_;
};

struct Landed final : Flight {
  bool wait(const Wait& /*how*/) override { return true; }
  std::vector<int> pending() const override { return {}; }
};

class Player final : public Transport {
 public:
  Player(int rank, int size, std::string_view script) : rank_(rank), unread_(size, script) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(unread_.size()); }
  TransportTraits traits() const override { return scripted; }
  void abort() noexcept override { std::ranges::fill(unread_, std::string_view()); }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    for (const Message& message : batch.sends) {
      validate(message);
      sink_.assign(message.data, message.data + message.bytes);
    }
    for (const Message& message : batch.receives) {
      validate(message);
      std::memset(message.data, 0, message.bytes);
      next_from(message.peer).copy(reinterpret_cast<char*>(message.data), message.bytes);
    }
    return std::make_unique<Landed>();
  }

 private:
  void validate(const Message& message) const {
    require(message.bytes > 0 && message.peer >= 0 && message.peer < size() &&
                message.peer != rank_ && message.channel >= 0 && message.channel < max_channels,
            "no peer can make qccl break the rules for messages");
  }

  std::string_view next_from(int peer) {
    for (std::string_view& rest = unread_[peer]; rest.size() >= prefix_bytes;) {
      const auto byte = [&](int at) { return static_cast<unsigned char>(rest[at]); };
      const int sender = byte(0) % size();
      const std::string_view message = rest.substr(prefix_bytes, byte(1) | byte(2) << 8);
      rest.remove_prefix(prefix_bytes + message.size());
      if (sender == peer) return message;
    }
    throw TransportError("the peer has died");
  }

  int rank_;
  /// For each peer, the script after its last message.
  std::vector<std::string_view> unread_;
  /// Sends are copied here, so that a sanitizer checks their memory.
  std::vector<std::byte> sink_;
};

}  // namespace

std::string record(int rank, int size,
                   const std::function<void(std::unique_ptr<Transport>)>& body) {
  std::vector<std::string> scripts(size);
  const auto transports = local_transports(size);
  std::vector<std::thread> threads;
  for (const auto& inner : transports) {
    threads.emplace_back(body, std::make_unique<Recorder>(*inner, rank, scripts[inner->rank()]));
  }
  for (std::thread& thread : threads) thread.join();
  return std::accumulate(scripts.begin(), scripts.end(), std::string());
}

std::unique_ptr<Transport> play(int rank, int size, std::string_view script) {
  return std::make_unique<Player>(rank, size, script);
}

}  // namespace qccl::fuzz
