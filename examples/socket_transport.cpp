// A transport of one's own: two processes joined by a socket pair, which then all-reduce in int8.
//
// Each message is framed with its channel and length. Whatever arrives is read at once and kept
// until a receive asks for it, so that no channel holds up another.

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <deque>
#include <map>
#include <qccl/qccl.hpp>
#include <utility>
#include <vector>

namespace {

struct Header {
  int channel;
  std::uint32_t bytes;
};

/// How many of a batch's messages have yet to be written or to arrive.
using Countdown = std::shared_ptr<std::size_t>;

class SocketTransport final : public qccl::Transport {
 public:
  SocketTransport(int rank, int socket) : rank_(rank), socket_(socket) {}
  ~SocketTransport() override { close(socket_); }

  int rank() const override { return rank_; }
  int size() const override { return 2; }

  // With no locks of our own, we ask to be used by one thread at a time.
  qccl::TransportTraits traits() const override { return {.concurrent = false}; }

  std::unique_ptr<qccl::Flight> post(const qccl::Batch& batch) override {
    const auto left = std::make_shared<std::size_t>(batch.sends.size() + batch.receives.size());
    for (const qccl::Message& message : batch.receives) {
      channels_[message.channel].receives.push_back({message, left});
    }
    for (const qccl::Message& message : batch.sends) sends_.push_back({message, left});
    return std::make_unique<SocketFlight>(*this, left);
  }

  void abort() noexcept override {
    aborted_ = true;
    shutdown(socket_, SHUT_RDWR);
  }

 private:
  struct Posted {
    qccl::Message message;
    Countdown left;
  };

  struct Channel {
    std::deque<Posted> receives;
    std::deque<std::vector<std::byte>> arrived;
  };

  class SocketFlight final : public qccl::Flight {
   public:
    SocketFlight(SocketTransport& owner, Countdown left) : owner_(owner), left_(std::move(left)) {}
    bool wait(const qccl::Wait& how) override { return owner_.advance(*left_, how.deadline); }
    std::vector<int> pending() const override { return {1 - owner_.rank()}; }

   private:
    SocketTransport& owner_;
    Countdown left_;
  };

  bool advance(const std::size_t& left, qccl::Clock::time_point deadline) {
    if (aborted_) throw qccl::TransportError("the transport has been aborted");
    while (true) {
      write_some();
      const bool connected = read_some();
      deliver();
      if (left == 0) return true;
      if (!connected) throw qccl::TransportError("the other rank has closed its socket");
      if (qccl::Clock::now() >= deadline) return false;
      pollfd watched{socket_, static_cast<short>(sends_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
      poll(&watched, 1, /*timeout=*/10);
    }
  }

  /// A broken socket is left for `read_some` to notice.
  void write_some() {
    while (!sends_.empty()) {
      const auto& [message, left] = sends_.front();
      const Header header{message.channel, static_cast<std::uint32_t>(message.bytes)};
      const auto rest = written_ < sizeof header
                            ? std::as_bytes(std::span(&header, 1)).subspan(written_)
                            : std::as_bytes(std::span(message.data, message.bytes))
                                  .subspan(written_ - sizeof header);
      const ssize_t count = send(socket_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (count < 0) return;
      written_ += static_cast<std::size_t>(count);
      if (written_ < sizeof header + message.bytes) continue;
      --*left;
      sends_.pop_front();
      written_ = 0;
    }
  }

  /// Returns whether more may come.
  bool read_some() {
    while (true) {
      const auto rest = read_ < sizeof header_
                            ? std::as_writable_bytes(std::span(&header_, 1)).subspan(read_)
                            : std::span(body_).subspan(read_ - sizeof header_);
      const ssize_t count = recv(socket_, rest.data(), rest.size(), MSG_DONTWAIT);
      if (count <= 0) return count < 0 && errno == EAGAIN;
      read_ += static_cast<std::size_t>(count);
      if (read_ == sizeof header_) body_.resize(header_.bytes);
      if (read_ < sizeof header_ + body_.size()) continue;
      channels_[header_.channel].arrived.push_back(std::exchange(body_, {}));
      read_ = 0;
    }
  }

  void deliver() {
    for (auto& [number, channel] : channels_) {
      auto& [receives, arrived] = channel;
      for (; !receives.empty() && !arrived.empty(); receives.pop_front(), arrived.pop_front()) {
        const auto& [message, left] = receives.front();
        if (arrived.front().size() > message.bytes) throw qccl::TransportError("message too long");
        std::ranges::copy(arrived.front(), message.data);
        --*left;
      }
    }
  }

  int rank_;
  int socket_;
  bool aborted_ = false;
  std::map<int, Channel> channels_;
  std::deque<Posted> sends_;
  std::size_t written_ = 0;  // Of the first send's frame.
  Header header_{};          // The frame that is arriving.
  std::vector<std::byte> body_;
  std::size_t read_ = 0;
};

/// Returns whether the sum is within the format's bound.
bool run_rank(int rank, int socket) {
  // Both ranks are on this host, where shared memory would carry their messages instead.
  qccl::Communicator comm{std::make_unique<SocketTransport>(rank, socket),
                          {.shared_memory = false}};
  const auto wave = [](std::size_t i) { return std::sin(static_cast<float>(i)); };
  std::vector<float> values(1 << 20);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = wave(i) * static_cast<float>(rank + 1);

  comm.all_reduce(values, {.format = qccl::int8});

  float error = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    error = std::max(error, std::abs(values[i] - 3 * wave(i)));
  }
  const double bound = 2 * 3 * qccl::error_bound(qccl::int8);  // Quantized twice, sums up to 3.
  std::printf("rank %d: largest error %.4f, bound %.4f\n", rank, error, bound);
  return error <= bound;
}

}  // namespace

int main() {
  int sockets[2];
  const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 ? fork() : -1;
  if (child < 0) {
    std::perror("socket_transport");
    return 1;
  }
  const int rank = child == 0 ? 1 : 0;
  close(sockets[1 - rank]);
  const bool right = run_rank(rank, sockets[rank]);
  int child_status = 0;
  if (rank == 0) waitpid(child, &child_status, 0);
  return right && child_status == 0 ? 0 : 1;
}
