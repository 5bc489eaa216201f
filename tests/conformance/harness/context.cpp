#include "harness/context.hpp"

#include <algorithm>
#include <cstring>
#include <exception>
#include <map>
#include <sstream>

#include "qccl/error.hpp"

namespace qccl::conformance {
namespace {

// The first character of an exchange says whether its rank is still in the case.
constexpr char running = '+';
constexpr char finished = '.';

bool has_finished(const std::string& text) { return text.front() == finished; }

struct Abandoned {};

/// A busy machine makes loopback seem a long link, on which calls take other routes. So unless a
/// case says otherwise, a network has the round trip that `auto` assumes.
Config near(Config config, const Transport& transport) {
  if (!transport.traits().in_process && config.round_trip.count() == 0)
    config.round_trip = std::chrono::microseconds(20);
  return config;
}

std::string report(int rank) {
  constexpr std::size_t most = 6;
  const auto& failures = findings().failures;
  std::string text;
  for (std::size_t i = 0; i < std::min(failures.size(), most); ++i) {
    text += concat("  rank ", rank, ": ", failures[i], "\n");
  }
  if (failures.size() > most) text += concat("  rank ", rank, ": ", failures.size(), " in all\n");
  return text;
}

}  // namespace

Findings& findings() {
  thread_local Findings mine;
  return mine;
}

void fail(const std::string& what) {
  std::string& text = findings().failures.emplace_back(what);
  for (const std::string& note : findings().notes) text += "\n      in " + note;
}

Note::~Note() {
  if (std::uncaught_exceptions() == 0) findings().notes.resize(depth_);
}

Outcome attempt(const std::function<void()>& call) {
  const Note unwound("a call that may throw");
  try {
    call();
    return {};
  } catch (const ArgumentError& error) {
    return {Thrown::argument, error.what()};
  } catch (const TransportError& error) {
    return {Thrown::transport, error.what()};
  } catch (const TimeoutError& error) {
    return {Thrown::timeout, error.what()};
  }
}

Options Context::with(Options options) const {
  options.stream = memory().stream();
  return options;
}

std::unique_ptr<Transport> Context::transport() {
  sync();
  auto transport = world_.connect();
  EXPECT(transport->rank() == rank && transport->size() == size);
  sync();
  return transport;
}

Communicator& Context::comm() {
  if (!usual_) {
    std::unique_ptr<Transport> over = transport();
    const Config config = near(placed(test_config), *over);
    usual_.emplace(std::move(over), config);
    EXPECT(usual_->rank() == rank && usual_->size() == size);
  }
  return *usual_;
}

Communicator& Context::connect(const Config& config, std::unique_ptr<Transport> over) {
  if (!over) over = transport();
  const Config settled = near(placed(config), *over);
  return others_.emplace_back(std::move(over), settled);
}

Config Context::placed(Config config) const {
  config.shared_memory &= !world_.shared_host.empty();
  if (config.host.empty()) config.host = world_.shared_host;
  return config;
}

std::vector<std::string> Context::exchange(const std::string& text) {
  std::vector<std::string> texts = world_.exchange(running + text);
  if (std::any_of(texts.begin(), texts.end(), has_finished)) throw Abandoned();
  for (std::string& each : texts) each.erase(0, 1);
  return texts;
}

std::vector<std::vector<double>> Context::exchange(const std::vector<double>& values) {
  const auto* first = reinterpret_cast<const char*>(values.data());
  std::vector<std::vector<double>> all;
  for (const auto& text : exchange(std::string(first, first + values.size() * sizeof(double)))) {
    auto& theirs = all.emplace_back(text.size() / sizeof(double));
    std::copy(text.begin(), text.end(), reinterpret_cast<char*>(theirs.data()));
  }
  return all;
}

void Context::expect_shared(const std::string& claim, std::size_t digest) {
  claims_ += concat(digest, " #", claim_count_++, " ", claim, "\n");
}

void Context::compare_claims() {
  const std::vector<std::string> all = exchange(claims_);
  if (rank != 0) return;
  std::map<std::string, std::size_t> first;
  for (int peer = 0; peer < size; ++peer) {
    std::istringstream lines(all[peer]);
    std::size_t digest = 0;
    for (std::string claim; lines >> digest && std::getline(lines, claim);) {
      EXPECT(first.emplace(claim, digest).first->second == digest, "rank ", peer,
             " has other bits than a lower rank (C2) after", claim);
    }
  }
}

std::string Context::expect_refusal(const std::function<void()>& call,
                                    const std::vector<std::string>& words) {
  Communicator& used = comm();
  const Outcome outcome = attempt([&] {
    call();
    if (world_.survives_refusal) return;
    used.synchronize();
    used.barrier();
  });
  if (world_.survives_refusal) {
    EXPECT(outcome.kind == Thrown::argument, "got \"", outcome.message, "\"");
  } else {
    EXPECT(outcome.kind != Thrown::nothing);
    usual_.reset();
  }
  for (const std::string& word : words) {
    EXPECT(outcome.says(word), "no \"", word, "\" in \"", outcome.message, "\"");
  }
  return outcome.message;
}

void Context::abandon() {
  if (usual_) usual_->abort();
  for (Communicator& other : others_) other.abort();
}

Verdict run_rank(const std::function<void(Context&)>& body, World& world) {
  findings() = {};
  Context ctx(world);
  try {
    body(ctx);
    // A rank that is done may leave while its peers are still in their last call.
    ctx.usual_.reset();
    ctx.others_.clear();
    if (findings().checks == 0) fail("the case checked nothing");
    ctx.compare_claims();
  } catch (const Abandoned&) {
    fail("a peer left the case");
  } catch (const std::exception& error) {
    fail(concat("unexpected exception: ", error.what()));
  }
  ctx.abandon();

  std::vector<std::string> reports;
  do {
    reports = world.exchange(finished + report(world.rank));
  } while (!std::all_of(reports.begin(), reports.end(), has_finished));
  Verdict verdict;
  for (const std::string& text : reports) verdict += text.substr(1);
  return verdict;
}

}  // namespace qccl::conformance
