#pragma once

#include <gloo/transport/unbound_buffer.h>

#include <memory>

#include "transport/alarm.hpp"

namespace qccl::detail {

/// One send or receive. Gloo counts completions by buffer, so each has a buffer of its own.
struct GlooOperation {
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  int peer;
  bool sends;
  bool done = false;

  /// False means interrupted, and says nothing of whether the operation has finished.
  bool wait(std::chrono::milliseconds timeout = Alarm::never) const {
    return sends ? buffer->waitSend(timeout) : buffer->waitRecv(timeout);
  }

  /// Ends the current wait, or else the next. The operation stays posted.
  void abort() const { sends ? buffer->abortWaitSend() : buffer->abortWaitRecv(); }
};

}  // namespace qccl::detail
