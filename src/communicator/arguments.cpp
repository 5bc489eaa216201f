#include "communicator/arguments.hpp"

#include "format/check.hpp"
#include "format/layout.hpp"
#include "support/text.hpp"

namespace qccl::detail {

Flat::Flat(const Team& team, std::span<const TensorView> views, bool output)
    : views(views), output(output) {
  const std::string_view name = output ? "the output" : "the input";
  if (views.size() > max_tensors) {
    reject(name, " is a list of ", views.size(), " tensors, above the limit of ", max_tensors);
  }
  for (const TensorView& view : views) {
    output ? check_writable(view, name) : check_readable(view, name);
    team.check_memory(view);
    if (view.count() == 0 && view.dtype() == DType::byte) continue;
    if (bits_of(view.dtype()) < 8) {
      reject(name, " is ", to_string(view.dtype()), ", which travels only as a QuantizedView");
    }
    if (dtype && *dtype != view.dtype()) {
      reject(name, " is a list that mixes the dtypes ", to_string(*dtype), " and ",
             to_string(view.dtype()));
    }
    dtype = view.dtype();
    if (view.count() == 0 && device) continue;
    if (count > 0 && device != view.device())
      reject(name, " is a list that mixes CPU and GPU tensors");
    device = view.device();
    count += view.count();
    if (count >> 56 != 0) reject(name, " has more than 2^56 elements");
  }
}

void Flat::add_to(Aliasing& aliasing, std::size_t position) const {
  for (const TensorView& view : views) {
    output ? aliasing.add_output(view, position) : aliasing.add_input(view, position);
    position += view.bytes();
  }
}

void describe(const Team& team, const Call& call, Descriptor& descriptor) {
  const Options& options = call.options;
  const Collective collective = call.collective;
  descriptor.collective = call.point_to_point() ? Collective::send : collective;
  descriptor.form = call.form;
  descriptor.root = root_of(call);
  descriptor.op = reduces(collective) ? options.op : Op::sum;
  descriptor.feedback = options.feedback != nullptr ? 1 : 0;
  descriptor.uneven = options.send_counts.empty() && options.recv_counts.empty() ? 0 : 1;

  check(options.format);
  const Format format = options.format.encoding != Encoding::exact ? options.format : exact;
  descriptor.encoding = format.encoding;
  descriptor.block = static_cast<std::uint8_t>(format.block / min_block);
  descriptor.adaptive = format.adaptive ? 1 : 0;

  if (call.obstacle != nullptr) reject(call.obstacle);
  if (descriptor.op > Op::product) reject("the op is none of qccl::Op");
  if (descriptor.root < 0 || descriptor.root >= team.ranks().size) {
    reject("the root is ", call.root, ", but must be a rank below ", team.ranks().size);
  }
  const bool all_to_all = collective == Collective::all_to_all;
  if (!options.send_counts.empty() && !all_to_all && collective != Collective::reduce_scatter) {
    reject("send_counts applies only to reduce_scatter and all_to_all");
  }
  if (!options.recv_counts.empty() && !all_to_all && collective != Collective::all_gather) {
    reject("recv_counts applies only to all_gather and all_to_all");
  }
  const bool plain = call.form == Form::dense;
  const bool sums_for_all =
      plain && (collective == Collective::all_reduce || collective == Collective::reduce_scatter);
  if (options.feedback != nullptr && !sums_for_all) {
    reject("error feedback applies only to all_reduce and reduce_scatter of plain tensors");
  }
  const bool gathers = plain && collective == Collective::all_gather;
  if (options.equalizer != nullptr && (!(sums_for_all || gathers) || descriptor.uneven != 0)) {
    reject("an equalizer applies only to all_reduce, reduce_scatter and all_gather of plain ",
           "tensors, with no counts");
  }
}

std::vector<Range> parts_of(std::span<const std::size_t> counts, std::string_view option,
                            std::size_t total, std::string_view tensor, int ranks) {
  const auto size = static_cast<std::size_t>(ranks);
  if (counts.empty() && total % size != 0) {
    reject(tensor, " has a count of ", total, ", which does not divide among ", ranks,
           " ranks; give ", option);
  }
  if (!counts.empty() && counts.size() != size) {
    reject(option, " has ", counts.size(), " entries for ", ranks, " ranks");
  }
  std::vector<Range> parts(size);
  std::size_t offset = 0;
  for (std::size_t rank = 0; rank < size; ++rank) {
    parts[rank] = {offset, counts.empty() ? total / size : counts[rank]};
    if (parts[rank].count > total - offset) {
      reject(option, " adds up to more than the ", total, " elements of ", tensor);
    }
    offset += parts[rank].count;
  }
  if (offset != total)
    reject(option, " adds up to ", offset, ", but ", tensor, " has ", total, " elements");
  return parts;
}

}  // namespace qccl::detail
