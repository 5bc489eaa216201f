#include "torch/manifest.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "support/messages.hpp"
#include "torch/call.hpp"

namespace qccl::pytorch {
namespace {

/// Reads what `text_of` has written of the entry that has this index.
bool read_entry(std::istream& in, Entry& entry, std::size_t index) {
  int dtype = 0;
  std::size_t dims = 0;
  in >> std::quoted(entry.label.name) >> std::quoted(entry.label.description) >> dtype >>
      entry.first >> entry.lossy >> entry.header.axis >> entry.header.floats >>
      entry.header.digest >> dims;
  if (!in || dtype < 0 || dtype >= c10::NumScalarTypes || dims > max_dims) return false;
  entry.dtype = static_cast<at::ScalarType>(dtype);
  entry.shape.resize(dims);
  for (std::int64_t& size : entry.shape) in >> size;
  return in && entry.first <= index && entry.header.axis < std::ssize(entry.shape);
}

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
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const Entry& entry : manifest) {
    out << std::quoted(entry.label.name) << std::quoted(entry.label.description)
        << static_cast<int>(entry.dtype) << ' ' << entry.first << ' ' << entry.lossy << ' '
        << entry.header.axis << ' ' << entry.header.floats << ' ' << entry.header.digest << ' '
        << entry.shape.size();
    for (const std::int64_t size : entry.shape) out << ' ' << size;
  }
  return std::move(out).str();
}

Manifest manifest_in(const std::string& text, int sender) {
  std::istringstream in(text);
  in.imbue(std::locale::classic());
  Manifest manifest;
  for (std::size_t index = 0; in.peek() != std::istream::traits_type::eof(); ++index) {
    if (!read_entry(in, manifest.emplace_back(), index)) {
      detail::fail_transport("rank ", sender, " sent a malformed manifest");
    }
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
