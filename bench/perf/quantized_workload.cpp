// Collectives on qint8 tensors, each with a scale and a zero point of its own.

#include <algorithm>
#include <cstdint>

#include "workload.hpp"

namespace qccl::perf {
namespace {

// The parameters of the tensors in a Buffer of codes.
class Parameters {
 public:
  Parameters(const Buffer& codes, int parts, Memory& memory)
      : per_part_(codes.part(0).size()),
        buffer_(memory, DType::byte, parts, per_part_ * sizeof(Affine)) {
    for (int part = 0; part < parts; ++part) {
      auto* affine = static_cast<Affine*>(buffer_.part(part)[0].data());
      for (const TensorView& tensor : codes.part(part)) {
        views_.push_back({.data = tensor,
                          .scale = {&affine->scale, {1}, {}, memory.device()},
                          .zero_point = {&affine->zero_point, {1}, {}, memory.device()}});
        ++affine;
      }
    }
  }

  const std::vector<QuantizedView>& views() const { return views_; }
  void poison() const { buffer_.poison(); }

  void write(const Affine& first) const {
    const std::vector<Affine> all = series(first);
    buffer_.fill(buffer_.whole(), std::as_bytes(std::span(all)));
  }

  /// Whether a part holds, bit for bit, what `write(first)` writes.
  bool holds(int part, const Affine& first) const {
    std::vector<std::byte> found;
    buffer_.read(part, [&](auto run) { found.insert(found.end(), run.begin(), run.end()); });
    const std::vector<Affine> all = series(first);
    return std::ranges::equal(found, std::as_bytes(std::span(all)));
  }

 private:
  std::vector<Affine> series(const Affine& first) const {
    std::vector<Affine> all(per_part_, first);
    for (std::size_t i = 0; i < all.size(); ++i) all[i].scale *= 1 + static_cast<float>(i) / 1024;
    return all;
  }

  std::size_t per_part_;
  Buffer buffer_;
  std::vector<QuantizedView> views_;
};

class QuantizedWorkload final : public Workload {
 public:
  QuantizedWorkload(const Case& what, int rank, std::size_t tensors, const Dataset& data,
                    Memory& memory)
      : Workload(what, rank, tensors, data, memory),
        by_rank_(data.parameters),
        sent_(input_, 1, memory),
        received_(output_, what.parts(), memory) {
    sent_.write(by_rank_[rank]);
  }

  void poison() const override {
    Workload::poison();
    received_.poison();
  }

  void call(Communicator& comm, const Variant& variant) const override {
    const Options how = options(variant);
    switch (case_.collective) {
      case Collective::all_reduce:
        return comm.all_reduce(sent_.views()[0], Tensors(output_.whole()), how);
      case Collective::all_gather:
        return comm.all_gather(QuantizedViews(sent_.views()), received_.views(), how);
      case Collective::broadcast:
        return comm.broadcast(broadcast_data(), case_.root, how);
      default: {
        Request receive = comm.recv_async(received_.views(), previous(), how);
        comm.send(sent_.views(), next(), how);
        return receive.wait();
      }
    }
  }

  void start(Communicator& comm, const Variant& variant,
             std::vector<Request>& started) const override {
    const Options how = options(variant);
    const QuantizedViews in = sent_.views();
    switch (case_.collective) {
      case Collective::all_reduce:
        return started.push_back(
            comm.all_reduce_async(sent_.views()[0], Tensors(output_.whole()), how));
      case Collective::all_gather:
        return started.push_back(comm.all_gather_async(in, received_.views(), how));
      case Collective::broadcast:
        return started.push_back(comm.broadcast_async(broadcast_data(), case_.root, how));
      default:
        started.push_back(comm.recv_async(received_.views(), previous(), how));
        return started.push_back(comm.send_async(in, next(), how));
    }
  }

  Inspection inspect(Reference& reference, const Loss& loss) const override {
    if (reduces(case_.collective)) return Workload::inspect(reference, loss);
    Inspection result = Workload::inspect(reference, Loss{});
    for (const Origin& origin : origins()) {
      if (!received_.holds(origin.part, by_rank_[origin.source])) ++result.tally.wrong;
    }
    return result;
  }

 private:
  const std::vector<QuantizedView>& broadcast_data() const {
    return (rank_ == case_.root ? sent_ : received_).views();
  }

  std::vector<Origin> origins() const override {
    if (case_.collective == Collective::broadcast && rank_ == case_.root) return {};
    return Workload::origins();
  }

  std::vector<Affine> by_rank_;
  Parameters sent_;
  Parameters received_;
};

}  // namespace

std::unique_ptr<Workload> make_quantized_workload(const Case& what, int rank, std::size_t tensors,
                                                  const Dataset& data, Memory& memory) {
  return std::make_unique<QuantizedWorkload>(what, rank, tensors, data, memory);
}

}  // namespace qccl::perf
