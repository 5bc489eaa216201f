#pragma once

// A script is all that one rank receives: for each message a byte for the sender, two for the
// length, and the contents.

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "qccl/transport.hpp"

namespace qccl::fuzz {

/// Runs `body` on each of `size` threads, and returns the script of `rank`.
std::string record(int rank, int size, const std::function<void(std::unique_ptr<Transport>)>& body);

/// A transport that delivers the script, which must outlive it, and discards what it is sent. A
/// peer dies when its messages run out. Any bytes are a script.
std::unique_ptr<Transport> play(int rank, int size, std::string_view script);

}  // namespace qccl::fuzz
