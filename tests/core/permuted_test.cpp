// Permuted tensors: ranks that agree on a memory order use it, and no result depends on that.

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "qccl/communicator.hpp"
#include "support/catch.hpp"

namespace qccl {
namespace {

using Triple = std::array<std::int64_t, 3>;

/// A dense tensor whose dimensions lie in memory in the given order, outermost first.
class Permuted {
 public:
  Permuted(Triple shape, Triple order) : shape_(shape), memory_(shape[0] * shape[1] * shape[2]) {
    strides_[order[2]] = 1;
    strides_[order[1]] = shape[order[2]];
    strides_[order[0]] = shape[order[2]] * shape[order[1]];
  }

  TensorView view() { return {memory_.data(), shape_, strides_}; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(memory_)); }

  /// In row-major order.
  void each(const std::function<void(float&)>& visit) {
    for (std::int64_t i = 0; i < shape_[0]; ++i) {
      for (std::int64_t j = 0; j < shape_[1]; ++j) {
        for (std::int64_t k = 0; k < shape_[2]; ++k) {
          visit(memory_[i * strides_[0] + j * strides_[1] + k * strides_[2]]);
        }
      }
    }
  }

 private:
  Triple shape_;
  Triple strides_{};
  std::vector<float> memory_;
};

/// Counts the bytes that are sent straight from a range of memory.
class Spy final : public Transport {
 public:
  Spy(std::unique_ptr<Transport> inner, std::span<const std::byte> watched, std::size_t& sent)
      : inner_(std::move(inner)), watched_(watched), sent_(sent) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  TransportTraits traits() const override { return inner_->traits(); }
  void abort() noexcept override { inner_->abort(); }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    for (const Message& each : batch.sends) {
      const auto offset = reinterpret_cast<std::uintptr_t>(each.data) -
                          reinterpret_cast<std::uintptr_t>(watched_.data());
      if (offset < watched_.size()) sent_ += each.bytes;
    }
    return inner_->post(batch);
  }

 private:
  std::unique_ptr<Transport> inner_;
  std::span<const std::byte> watched_;
  std::size_t& sent_;
};

template <class Body>
void on_ranks(int size, Body body) {
  std::vector<std::jthread> ranks;
  for (auto& transport : local_transports(size)) ranks.emplace_back(body, std::move(transport));
}

struct Trial {
  int ranks;
  Collective collective;
  Format format;
  bool in_place;
  std::size_t staging_bytes;
  /// Each rank passes a list of two tensors, of this shape and of it backwards.
  Triple shape;
  /// For each rank: of its two inputs, and of its two outputs.
  std::vector<std::array<Triple, 4>> orders;

  /// Each rank's output, in row-major order.
  std::vector<std::vector<float>> run() const {
    std::vector<std::vector<float>> results(ranks);
    on_ranks(ranks, [&](std::unique_ptr<Transport> transport) {
      Communicator comm(std::move(transport), {.staging_bytes = staging_bytes});
      const int rank = comm.rank();
      std::vector<Permuted> tensors;
      std::vector<TensorView> views;
      std::minstd_rand random(rank + 1);
      for (const Triple& order : orders[rank]) {
        tensors.emplace_back(tensors.size() % 2 == 0 ? shape : Triple{shape[2], shape[1], shape[0]},
                             order);
        tensors.back().each([&](float& x) { x = static_cast<float>(random() % 100'000) / 7; });
        views.push_back(tensors.back().view());
      }
      const std::size_t first_output = in_place ? 0 : 2;
      call(comm, std::span(views).first(2), std::span(views).subspan(first_output, 2));
      for (Permuted& output : std::span(tensors).subspan(first_output, 2)) {
        output.each([&](float x) { results[rank].push_back(x); });
      }
    });
    return results;
  }

  void call(Communicator& comm, std::span<const TensorView> in,
            std::span<const TensorView> out) const {
    const Options options{.format = format};
    if (collective == Collective::all_reduce) comm.all_reduce(in, out, options);
    if (collective == Collective::reduce) comm.reduce(in, out, 1, options);
    if (collective == Collective::broadcast) comm.broadcast(in, out, 1, options);
    if (collective == Collective::send && comm.rank() == 0) comm.send(in, 1);
    if (collective == Collective::send && comm.rank() == 1) comm.recv(out, 0);
  }
};

TEST_CASE("permuted tensors give the bits of contiguous ones, whichever ranks agree on an order") {
  std::mt19937 random(3);
  const auto any_order = [&] {
    Triple order{0, 1, 2};
    std::ranges::shuffle(order, random);
    return order;
  };
  constexpr std::array collectives{Collective::all_reduce, Collective::reduce,
                                   Collective::broadcast, Collective::send};
  // Equal sizes let two orders have the same shape in memory. The last has very long rows.
  constexpr std::array<Triple, 5> shapes{
      {{5, 1, 7}, {24, 24, 24}, {40, 40, 40}, {3, 170, 130}, {2, 20, 5000}}};
  for (int number = 0; number < 160; ++number) {
    const std::array common{any_order(), any_order()};
    Trial trial{.ranks = number % 16 == 15 ? 9 : 2 + static_cast<int>(random() % 2),
                .collective = collectives[random() % 4],
                .format = random() % 4 == 0 ? int8 : exact,
                .in_place = random() % 2 == 0,
                .staging_bytes = std::size_t{random() % 2 == 0 ? 2U : 64U} << 20,
                .shape = shapes[number % shapes.size()]};
    trial.orders.assign(trial.ranks, {common[0], common[1], common[0], common[1]});
    if (random() % 2 == 0) trial.orders[random() % trial.ranks][random() % 4] = any_order();
    const auto permuted = trial.run();
    for (auto& orders : trial.orders) orders.fill({0, 1, 2});
    CAPTURE(number);
    REQUIRE((permuted == trial.run()));
  }
}

TEST_CASE("tensors that all ranks permute alike travel straight from their memory") {
  const bool alike = GENERATE(true, false);
  std::array<std::size_t, 2> sent{};
  on_ranks(2, [&](std::unique_ptr<Transport> transport) {
    const int rank = transport->rank();
    Permuted tensor({4, 256, 256}, alike || rank == 0 ? Triple{1, 2, 0} : Triple{2, 1, 0});
    Communicator comm(std::make_unique<Spy>(std::move(transport), tensor.bytes(), sent[rank]),
                      {.shared_memory = false, .lossless = false});
    comm.broadcast(tensor.view(), 0);
  });
  CHECK(sent[0] == (alike ? 1 << 20 : 0));
}

TEST_CASE("a long list in no order of address is refused only if two tensors overlap") {
  constexpr std::int64_t length = 5000, each = 3;
  std::vector<float> values(length * each);
  std::iota(values.begin(), values.end(), 0.0F);
  std::vector<TensorView> list;
  for (std::int64_t i = 0; i < length; ++i) list.push_back({&values[i * each], {each}});
  std::mt19937 random(4);
  std::ranges::shuffle(list, random);
  Communicator comm(std::move(local_transports(1)[0]));

  std::vector<float> flat(values.size());
  comm.all_reduce(list, flat);
  CHECK(flat[each * 1234 + 2] == static_cast<float*>(list[1234].data())[2]);
  comm.all_reduce(list);
  for (int trial = 0; trial < 20; ++trial) {
    list.emplace_back(values[random() % values.size()]);
    CHECK_THROWS_WITH(comm.all_reduce(list), ContainsSubstring("share memory"));
    list.pop_back();
  }
}

}  // namespace
}  // namespace qccl
