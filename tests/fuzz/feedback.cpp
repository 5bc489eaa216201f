// Saved error feedback.

#include "qccl/feedback.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "communicator/residual.hpp"
#include "support/allocations.hpp"
#include "target.hpp"

namespace qccl::fuzz {
namespace {

std::string saved(const ErrorFeedback& feedback) {
  std::ostringstream out;
  feedback.save(out);
  return out.str();
}

/// No fuzzer finds a checksum, so this has `save` write one for the given bits.
std::string saved(std::string_view bits) {
  ErrorFeedback feedback;
  const std::size_t count = bits.size() / sizeof(float);
  float* residual = detail::Residual::bind(feedback, detail::cpu_codec(), count, nullptr);
  std::copy_n(bits.data(), count * sizeof(float), reinterpret_cast<char*>(residual));
  return saved(feedback);
}

bool load(const std::string& text) {
  std::istringstream in(text);
  ErrorFeedback feedback;
  take_allocated_bytes();
  const bool valid = accepts([&] { feedback = ErrorFeedback::load(in); });
  require(take_allocated_bytes() <= (std::size_t{1} << 20) + 8 * text.size(),
          "memory follows the input's size, not its claims");
  if (!valid) return false;
  require(saved(feedback) == text.substr(0, in.tellg()), "saving gives the bytes that were read");
  require(std::ranges::all_of(feedback.values(), [](float x) { return std::isfinite(x); }),
          "a loaded residual is finite");
  return true;
}

}  // namespace

std::vector<std::string> seeds() {
  return {saved(""), saved("1234"), saved(std::string(400, 'x'))};
}

bool check(std::string_view input) {
  load(saved(input));
  return load(std::string(input));
}

}  // namespace qccl::fuzz
