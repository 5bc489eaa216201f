// An update has three phases. The ranks agree on their tensors. The source broadcasts a patch for
// each piece, which a rank applies if the piece's checksum is the one that the patch starts from.
// Then the source broadcasts, whole, the pieces for which some rank's was not.

#include <algorithm>
#include <array>
#include <optional>

#include "communicator/record_stream.hpp"
#include "delta/patch.hpp"
#include "support/messages.hpp"

namespace qccl {
namespace detail {
namespace {

/// A tensor as the source last sent it.
struct Sent {
  std::shared_ptr<std::byte> values;
  /// One for each piece that `values` holds so far.
  std::vector<Checksum> sums;
};

Checksum checksum_of(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

/// A collective that says whether all ranks have each word alike. If a rank has a `fault`, all
/// throw it.
template <std::size_t size>
std::array<bool, size> compare(Communicator& comm, const std::array<std::uint64_t, size>& words,
                               const std::string& fault) {
  std::array<std::uint64_t, 2 * size> extremes;
  for (std::size_t i = 0; i < size; ++i) extremes[i] = words[i], extremes[size + i] = ~words[i];
  const std::string defect = "is refused: " + fault;
  comm.all_reduce(fault.empty() ? TensorView(extremes) : TensorView::rejected(defect.c_str()),
                  {.op = Op::max});
  std::array<bool, size> alike;
  for (std::size_t i = 0; i < size; ++i) alike[i] = extremes[i] == ~extremes[size + i];
  return alike;
}

/// The message of the ArgumentError that `check` throws, or nothing.
template <class Check>
std::string fault_in(Check check) {
  try {
    check();
    return {};
  } catch (const ArgumentError& error) {
    return error.what();
  }
}

class Update {
 public:
  /// The first phase.
  Update(Communicator& comm, const Weights& weights, int source, const OnGpu& gpu)
      : comm_(comm), source_(source) {
    std::string ties;
    const std::string fault = fault_in([&] {
      if (source < 0 || source >= comm.size()) {
        reject("the source is ", source, ": expected a rank below ", comm.size());
      }
      manifest_ = weights_.emplace(weights, !is_source(), gpu).manifest();
      for (std::size_t i = 0; i < weights.size(); ++i)
        ties += std::to_string((*weights_)[i].original) + ' ';
    });
    const auto [same_source, same_tensors, same_ties] = compare<3>(
        comm, {static_cast<std::uint64_t>(source), checksum_of(manifest_), checksum_of(ties)},
        fault);
    if (!same_source) reject("ranks disagree on the source: rank ", comm.rank(), " has ", source);
    if (!same_tensors) name_the_difference();

    window_.emplace(*weights_, gpu);
    patch_.emplace(weights_->largest_piece());
    for (std::size_t tensor = 0; tensor < weights.size(); ++tensor) {
      first_piece_.push_back(pieces_.size());
      if (same_ties && weights_->is_tied(tensor)) continue;
      std::ranges::copy(weights_->pieces(tensor), std::back_inserter(pieces_));
    }
    results_.resize(pieces_.size());
    needs_.resize(pieces_.size() + 1);
  }

  const std::string& manifest() const { return manifest_; }
  bool is_source() const { return comm_.rank() == source_; }

  WeightSync::Report run(std::vector<Sent>& sent) {
    WeightSync::Report report;
    report.sent_bytes = broadcast(
        pieces_.size(), [&](std::size_t i, std::byte* to) { return write_patch(i, sent, to); },
        [&](std::size_t i, lossless::Reader& in) { read_patch(i, in); });

    needs_.back() = conflict_.empty() ? 0 : 1;
    comm_.all_reduce(TensorView(needs_), {.op = Op::max});
    std::vector<Piece> drifted;
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      if (needs_[i] == 0) continue;
      drifted.push_back(pieces_[i]);
      report.mended_bytes += pieces_[i].bytes;
    }
    report.sent_bytes += broadcast(
        drifted.size(),
        [&](std::size_t i, std::byte* to) {
          const Piece& piece = drifted[i];
          return lossless::compress({sent[piece.tensor].values.get() + piece.offset, piece.bytes},
                                    lossless::Content::of(piece.dtype), to);
        },
        [&](std::size_t i, lossless::Reader& in) {
          lossless::decompress(in, window_->open(drifted[i], false));
          window_->store(drifted[i]);
        });
    if (needs_.back() != 0) compare<1>(comm_, {}, conflict_);
    return report;
  }

 private:
  /// Throws on all ranks, with the first tensor in which one differs from the source.
  [[noreturn]] void name_the_difference() {
    std::uint64_t size = manifest_.size();
    comm_.broadcast(TensorView(size), source_);
    std::string theirs = manifest_;
    theirs.resize(size);
    comm_.broadcast(TensorView(theirs), source_);
    compare<1>(comm_, {},
               fault_in([&] { check_alike(theirs, "the source", manifest_, "this rank"); }));
    reject("the ranks' tensors differ");
  }

  template <class Write, class Read>
  std::size_t broadcast(std::size_t records, Write write, Read read) {
    return broadcast_records(comm_, source_,
                             {records, patch_bound(weights_->largest_piece()), write, read});
  }

  std::size_t write_patch(std::size_t index, std::vector<Sent>& sent, std::byte* to) {
    const Piece& piece = pieces_[index];
    const std::size_t number = index - first_piece_[piece.tensor];
    auto& [values, sums] = sent[piece.tensor];
    if (!values) values = allocate_host((*weights_)[piece.tensor].view->bytes());
    const std::span copy(values.get() + piece.offset, piece.bytes);
    const std::span<const std::byte> current = window_->open(piece);
    // At first the patch is empty, and a rank that holds other values asks for the piece.
    if (number == sums.size()) {
      std::ranges::copy(current, copy.begin());
      sums.push_back(checksum(copy));
    }
    patch_->compare(piece.dtype, copy, sums[number], current.data(), copy.data());
    sums[number] = patch_->after;
    return patch_->write(to);
  }

  void read_patch(std::size_t index, lossless::Reader& in) {
    const Piece& piece = pieces_[index];
    patch_->read(in, piece);
    results_[index] = patch_->after;
    const WeightList::Entry& entry = (*weights_)[piece.tensor];
    if (weights_->is_tied(piece.tensor)) {
      const std::size_t twin = first_piece_[entry.original] + (index - first_piece_[piece.tensor]);
      if (results_[twin] == patch_->after) return;
      conflict_ = concat('"', entry.name, "\" is tied to \"", (*weights_)[entry.original].name,
                         "\", but the source has different values for them");
      return;
    }
    const std::span<std::byte> values = window_->open(piece);
    const Checksum sum = checksum(values);
    if (sum == patch_->after) return;
    if (sum != patch_->before) {
      needs_[index] = 1;
      return;
    }
    patch_->apply(values);
    window_->store(piece);
  }

  Communicator& comm_;
  int source_;
  std::optional<WeightList> weights_;
  std::string manifest_;
  std::optional<PieceWindow> window_;
  std::optional<Patch> patch_;

  /// Without the tensors that are tied on every rank.
  std::vector<Piece> pieces_;
  std::vector<std::size_t> first_piece_;
  /// For each piece, the checksum that it should end with.
  std::vector<Checksum> results_;
  /// 1 for each piece that must be sent whole, and then 1 if there is a conflict.
  std::vector<std::uint8_t> needs_;
  /// Why this rank cannot hold the source's weights, or nothing.
  std::string conflict_;
};

}  // namespace
}  // namespace detail

struct WeightSync::State {
  std::string manifest;
  std::vector<detail::Sent> sent;
};

WeightSync::WeightSync() = default;
WeightSync::WeightSync(WeightSync&&) noexcept = default;
WeightSync& WeightSync::operator=(WeightSync&&) noexcept = default;
WeightSync::~WeightSync() = default;

WeightSync::Report WeightSync::update(Communicator& comm, const Weights& weights, int source,
                                      const OnGpu& gpu) {
  return detail::in_call("WeightSync::update", [&] {
    detail::Update update(comm, weights, source, gpu);
    if (!state_ || !update.is_source() || state_->manifest != update.manifest()) {
      state_ = std::make_unique<State>(
          State{update.manifest(), std::vector<detail::Sent>(weights.size())});
    }
    return update.run(state_->sent);
  });
}

}  // namespace qccl
