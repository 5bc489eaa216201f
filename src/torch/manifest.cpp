#include "torch/manifest.hpp"

#include <algorithm>
#include <sstream>

#include "support/messages.hpp"
#include "torch/call.hpp"

namespace qccl::pytorch {
namespace {

/// An entry as it travels. Its name, description and shape follow.
struct Record {
  std::uint64_t digest;
  std::uint32_t first, name_bytes, description_bytes;
  std::int8_t axis;
  std::uint8_t dims, floats : 4, lossy : 4;
  at::ScalarType dtype;
};
static_assert(std::has_unique_object_representations_v<Record>);

void check_descriptions(int sender, const Label& sent, const Label& expected) {
  if (sent.description == expected.description) return;
  std::istringstream theirs(sent.description), ours(expected.description);
  std::string their_line, our_line;
  while (their_line == our_line && (theirs || ours)) {
    their_line = our_line = "";
    std::getline(theirs, their_line);
    std::getline(ours, our_line);
  }
  const auto quote = [](const std::string& line) {
    return line.empty() ? "a plain tensor" : "'" + line + "'";
  };
  detail::reject(sent.name.empty() ? "it" : sent.name, " has ", quote(our_line), " where rank ",
                 sender, " has ", quote(their_line),
                 "; only tensors move, so the rest must be equal");
}

}  // namespace

std::string text_of(const Manifest& manifest) {
  std::string text;
  for (const auto& [label, dtype, shape, first, lossy, header] : manifest) {
    const Record record{.digest = header.digest,
                        .first = static_cast<std::uint32_t>(first),
                        .name_bytes = static_cast<std::uint32_t>(label.name.size()),
                        .description_bytes = static_cast<std::uint32_t>(label.description.size()),
                        .axis = static_cast<std::int8_t>(header.axis),
                        .dims = static_cast<std::uint8_t>(shape.size()),
                        .floats = header.floats,
                        .lossy = lossy,
                        .dtype = dtype};
    text.append(reinterpret_cast<const char*>(&record), sizeof record);
    text.append(label.name).append(label.description);
    text.append(reinterpret_cast<const char*>(shape.data()), sizeof(std::int64_t) * shape.size());
  }
  return text;
}

Manifest manifest_in(std::string_view text, int sender) {
  const auto expect = [&](bool sound) {
    if (!sound) detail::fail_transport("rank ", sender, " sent a malformed manifest");
  };
  const auto take = [&](std::size_t bytes) {
    expect(bytes <= text.size());
    return std::exchange(text, text.substr(bytes)).substr(0, bytes);
  };
  const auto read = [&](void* to, std::size_t bytes) {
    take(bytes).copy(static_cast<char*>(to), bytes);
  };

  Manifest manifest;
  while (!text.empty()) {
    Record record{};
    read(&record, sizeof record);
    expect(static_cast<std::uint8_t>(record.dtype) < c10::NumScalarTypes &&
           record.first <= manifest.size() && record.axis < record.dims);
    manifest.push_back(
        {{std::string(take(record.name_bytes)), std::string(take(record.description_bytes))},
         record.dtype,
         c10::DimVector(record.dims),
         record.first,
         record.lossy != 0,
         {record.axis, record.floats != 0, record.digest}});
    read(manifest.back().shape.data(), sizeof(std::int64_t) * record.dims);
  }
  return manifest;
}

void check_alike(int sender, const Manifest& sent, int receiver, const Manifest& expected) {
  const auto name_in = [](const Entry& entry) -> const std::string& { return entry.label.name; };
  const auto disagree = [&](const Entry& entry, const char* field, const auto& a, const auto& b) {
    const std::string& name = entry.label.name;
    detail::reject(detail::disagreement(name.empty() ? field : field + (" of " + name), sender,
                                        c10::str(a), receiver, c10::str(b)));
  };
  const auto [theirs, ours] = std::ranges::mismatch(sent, expected, {}, name_in, name_in);
  for (auto a = sent.begin(), b = expected.begin(); a != theirs; ++a, ++b) {
    check_descriptions(sender, a->label, b->label);
    if (a->dtype != b->dtype) disagree(*a, "dtype", name_of(a->dtype), name_of(b->dtype));
    if (a->shape == b->shape) continue;
    const std::int64_t count = c10::multiply_integers(a->shape);
    const std::int64_t room = c10::multiply_integers(b->shape);
    if (a->label.name.empty() && count != room) disagree(*a, "count", count, room);
    disagree(*a, "shape", at::IntArrayRef(a->shape), at::IntArrayRef(b->shape));
  }
  if (theirs == sent.end() && ours == expected.end()) return;

  const bool extra = theirs == sent.end() ||
                     (ours != expected.end() &&
                      std::ranges::find(expected, name_in(*theirs), name_in) != expected.end());
  const std::string& name = name_in(extra ? *ours : *theirs);
  detail::reject("ranks disagree on names: rank ", extra ? receiver : sender, " has ",
                 name.empty() ? "a tensor on its own" : name, ", which rank ",
                 extra ? sender : receiver, " lacks");
}

}  // namespace qccl::pytorch
