#include "qccl/feedback.hpp"

#include <fstream>
#include <sstream>

#include "communicator/residual.hpp"
#include "qccl/error.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

TEST_CASE("saved error feedback fails alike on streams that have exceptions on") {
  constexpr auto every_state = std::ios::badbit | std::ios::failbit | std::ios::eofbit;
  ErrorFeedback feedback;
  detail::Residual::bind(feedback, detail::cpu_codec(), 3, nullptr)[1] = 0.5f;
  std::ostringstream out;
  out.exceptions(every_state);
  feedback.save(out);

  const auto load = [&](std::size_t bytes) {
    std::istringstream in(out.str().substr(0, bytes));
    in.exceptions(every_state);
    return ErrorFeedback::load(in).values();
  };
  CHECK(load(out.str().size()) == std::vector{0.0f, 0.5f, 0.0f});
  for (std::size_t bytes = 0; bytes < out.str().size(); ++bytes) {
    CHECK_THROWS_AS(load(bytes), ArgumentError);
  }

  std::ofstream full("/dev/full");
  full.exceptions(every_state);
  CHECK_THROWS_AS(feedback.save(full), ArgumentError);
}

}  // namespace
}  // namespace qccl::test
