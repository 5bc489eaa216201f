#include "communicator/row_agreement.hpp"

#include <algorithm>

#include "communicator/quantized_arguments.hpp"
#include "quantized/rows.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// The buffer's bytes on the host.
std::string download(const Buffer& buffer, const DeviceStream& on) {
  if (buffer.size() == 0) return {};
  const auto copy = on.codec.borrow(buffer.size(), on.stream);
  buffer.read(on.codec, 0, buffer.size(), copy.get(), on.launch());
  std::vector<std::byte> spare;
  const std::span bytes = on.fetch(copy.get(), buffer.size(), spare);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

RowAgreement::RowAgreement(CallContext& context, Agreement& agreement, const Table& inputs,
                           std::span<const Range> sent, std::span<const Range> expected,
                           const Buffer& shared, const DeviceStream& on)
    : team_(context.team),
      agreement_(agreement),
      on_(on),
      ranks_(team_.ranks()),
      learns_(expected.empty()),
      has_notes_(shared.size() > 0 || (learns_ && team_.clique() != nullptr)) {
  std::vector<Layout> layouts;
  for (const Entry& entry : inputs.entries()) layouts.push_back(with_rows(entry.layout, 0));
  layouts_.assign(layouts);
  for (const Range part : sent) sent_.push_back(part.count);
  for (const Range part : expected) counts_.push_back(part.count);

  const std::uint64_t hash = hash_bytes(layouts_.bytes());
  agreement.mine.uneven = 1;
  agreement.mine.count = hash;
  for (int peer = 0; peer < ranks_.size; ++peer) {
    // NCCL's ranks do not read each other's descriptors, so the hash is in what they balance too.
    if (!learns_) agreement.pair(peer, hash + sent_[peer], hash + counts_[peer]);
    if (learns_ && !has_notes_) agreement.tell(peer, sent_[peer]);
  }
  if (!has_notes_) return;
  agreement.listen();
  shared_ = download(shared, on);
  agreement.attach(note_with(shared_));
}

/// A note is the rank's count for each rank, and then the rest.
std::string RowAgreement::note_with(std::string_view rest) const {
  std::string note;
  for (const std::uint64_t count : sent_) note += to_note(count);
  return note.append(rest);
}

std::size_t RowAgreement::count_in(std::string_view note, int rank) const {
  return from_note<std::uint64_t>(note.substr(sizeof(std::uint64_t) * rank));
}

std::string_view RowAgreement::rest_of(std::string_view note) const {
  return note.substr(sizeof(std::uint64_t) * sent_.size());
}

Task RowAgreement::conclude() {
  const auto differs = [&](const Statement& statement) {
    return statement.descriptor.count != agreement_.mine.count;
  };
  if (std::ranges::any_of(agreement_.statements(), differs) ||
      (!learns_ && !agreement_.balanced())) {
    co_await agreement_.share(note_with(text_of(layouts_)));
    co_await agreement_.settle(complaint());
  }
  for (int rank = 0; learns_ && rank < ranks_.size; ++rank) {
    counts_.push_back(has_notes_ ? count_in(agreement_.note(rank), ranks_.rank)
                                 : agreement_.statements()[rank].descriptor.offer);
    if (counts_.back() >> 48 != 0)
      fail_transport("rank ", team_.name(rank), " sent a malformed count");
  }
  if (!shared_.empty()) compare_shared();
}

/// What this rank finds wrong in the others' counts and layouts.
std::string RowAgreement::complaint() const {
  const int me = team_.name(ranks_.rank);
  const Table first = table_in(rest_of(agreement_.note(0)));
  if (std::string unlike = compare(team_.name(0), first, me, layouts_); !unlike.empty()) {
    return unlike + " (in any number of rows)";
  }
  for (int rank = 0; !learns_ && rank < ranks_.size; ++rank) {
    if (const std::size_t rows = count_in(agreement_.note(rank), ranks_.rank);
        rows != counts_[rank]) {
      return concat("ranks disagree on count: rank ", team_.name(rank), " has ", rows,
                    " rows for rank ", me, ", which expects ", counts_[rank]);
    }
  }
  return {};
}

/// All ranks read the same notes, so they reach one verdict. Those with no rows have no say.
void RowAgreement::compare_shared() {
  std::optional<int> first;
  for (int rank = 0; rank < ranks_.size; ++rank) {
    const std::string_view note = agreement_.note(rank), values = rest_of(note);
    if (note.find_first_not_of('\0') >= note.size() - values.size()) continue;
    if (values.size() != shared_.size())
      fail_transport("rank ", team_.name(rank), " sent malformed parameters");
    if (!first) {
      first = rank;
      shared_ = values;
    } else if (values != shared_) {
      throw Refusal(concat("rank ", team_.name(*first), " and rank ", team_.name(rank),
                           " differ in a scale or zero point that all rows share, and an output ",
                           "can hold only one; give all ranks the same, or dequantize on arrival"));
    }
  }
}

void RowAgreement::write_shared(const Buffer& outputs) const {
  if (shared_.empty()) return;
  const auto copy = on_.codec.borrow(shared_.size(), on_.stream);
  on_.codec.copy(reinterpret_cast<const std::byte*>(shared_.data()), copy.get(), shared_.size(),
                 on_.launch());
  outputs.write(on_.codec, copy.get(), 0, shared_.size(), on_.launch());
  on_.codec.synchronize(on_.stream);  // The copy reads this object's memory.
}

}  // namespace qccl::detail
