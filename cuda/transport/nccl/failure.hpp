#pragma once

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <mutex>
#include <string>

#include "qccl/error.hpp"
#include "qccl/transport.hpp"

namespace qccl::detail {

/// Why a transport has failed. The first reason stays. Any thread may use it.
class Failure {
 public:
  enum class Kind : std::uint8_t {
    /// A call is already throwing the cause.
    thrown,
    /// These are found behind the application's back, and are printed in case it never asks.
    error,
    timeout,
  };

  explicit Failure(int rank) : rank_(rank) {}

  void publish(Kind kind, const std::string& reason) {
    std::call_once(first_, [&] {
      kind_ = kind;
      reason_ = reason;
      if (kind != Kind::thrown) {
        std::fprintf(stderr, "qccl rank %d: %s\n", rank_, reason.c_str());
        if (const auto tell = handler.load()) tell(reason.c_str());
      }
      happened_ = true;
    });
  }

  bool happened() const { return happened_; }

  void check() const {
    if (!happened_) return;
    if (kind_ == Kind::timeout) throw TimeoutError(reason_);
    throw TransportError(reason_);
  }

  /// Config::on_gpu_failure.
  std::atomic<void (*)(const char*)> handler = nullptr;

 private:
  int rank_;
  std::once_flag first_;
  Kind kind_{};
  std::string reason_;
  std::atomic<bool> happened_ = false;
};

}  // namespace qccl::detail
