#include "torch/patience.hpp"

#include <algorithm>
#include <utility>

#include "support/text.hpp"
#include "torch/interpreter.hpp"

namespace qccl::pytorch {
namespace {

thread_local Patience* innermost = nullptr;

class PatientFlight final : public Flight {
 public:
  explicit PatientFlight(std::unique_ptr<Flight> flight) : flight_(std::move(flight)) {}

  bool wait(const Wait& how) override {
    Patience* patience = Patience::current();
    if (patience == nullptr) return flight_->wait(how);
    bool landed = false;
    const auto attempt = [&](Clock::time_point soon) {
      Wait briefly = how;
      briefly.deadline = std::min(soon, how.deadline);
      landed = flight_->wait(briefly);
      return landed || how.deadline <= soon;
    };
    if (!patience->wait(attempt)) patience->time_out(pending());
    return landed;
  }

  std::vector<int> pending() const override { return flight_->pending(); }

 private:
  std::unique_ptr<Flight> flight_;
};

class PatientTransport final : public Transport {
 public:
  explicit PatientTransport(std::unique_ptr<Transport> inner) : inner_(std::move(inner)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  TransportTraits traits() const override { return inner_->traits(); }
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    return inner_->allocate(bytes);
  }
  std::unique_ptr<Flight> post(const Batch& batch) override {
    return std::make_unique<PatientFlight>(inner_->post(batch));
  }
  void abort() noexcept override { inner_->abort(); }

 private:
  std::unique_ptr<Transport> inner_;
};

}  // namespace

Patience::Patience(std::chrono::milliseconds timeout)
    : timeout_(std::min(timeout, longest)), outer_(std::exchange(innermost, this)) {}

Patience::~Patience() { innermost = outer_; }

Patience* Patience::current() { return innermost; }

void Patience::check_signals() {
  interruption_ = run_signal_handlers();
  if (interruption_) throw TransportError("a signal interrupted it");
}

void Patience::time_out(std::span<const int> silent_ranks) const {
  std::string names;
  for (const int rank : silent_ranks)
    names += detail::concat(names.empty() ? "" : ", ", "rank ", rank);
  throw TimeoutError(detail::concat("timed out after ", timeout_.count(), " ms waiting for ",
                                    names.empty() ? "its peers" : names));
}

std::unique_ptr<Transport> with_patience(std::unique_ptr<Transport> transport) {
  return std::make_unique<PatientTransport>(std::move(transport));
}

}  // namespace qccl::pytorch
