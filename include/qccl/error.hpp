#pragma once

#include <stdexcept>

namespace qccl {

/// An argument is bad, or ranks disagree on one. Host buffers are unchanged and the communicator
/// stays usable.
class ArgumentError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A peer died or the transport failed. Outputs are undefined and the communicator refuses further
/// calls.
class TransportError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A peer stayed silent until the deadline. The consequences are those of a TransportError.
class TimeoutError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace qccl
