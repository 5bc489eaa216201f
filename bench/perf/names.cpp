#include "names.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "refuse.hpp"

namespace qccl::perf {
namespace {

template <class Value>
struct Entry {
  std::string_view name;
  Value value;
  std::array<std::string_view, 2> aliases = {};
};

constexpr auto collectives = std::to_array<Entry<Collective>>({
    {"all_reduce", Collective::all_reduce},
    {"all_gather", Collective::all_gather},
    {"broadcast", Collective::broadcast},
    {"reduce_scatter", Collective::reduce_scatter},
    {"all_to_all", Collective::all_to_all},
    {"reduce", Collective::reduce},
    {"sendrecv", Collective::send, {"send", "recv"}},
    {"barrier", Collective::barrier},
});

constexpr auto ops = std::to_array<Entry<Op>>({
    {"sum", Op::sum},
    {"prod", Op::product, {"product"}},
    {"max", Op::max},
    {"min", Op::min},
    {"avg", Op::avg},
});

constexpr auto dtypes = std::to_array<Entry<DType>>({
    {"int8", DType::int8},
    {"uint8", DType::uint8},
    {"int32", DType::int32},
    {"uint32", DType::uint32},
    {"int64", DType::int64},
    {"uint64", DType::uint64},
    {"half", DType::float16, {"float16", "fp16"}},
    {"float", DType::float32, {"float32", "fp32"}},
    {"double", DType::float64, {"float64", "fp64"}},
    {"bfloat16", DType::bfloat16, {"bf16"}},
    {"f8e4m3", DType::float8_e4m3fn},
    {"f8e5m2", DType::float8_e5m2},
    {"qint8", DType::int8},
});

// Lower case, without the separators that people vary: "All-Reduce" is "allreduce".
std::string folded(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    if (c != '_' && c != '-' && c != ' ') result += static_cast<char>(std::tolower(c));
  }
  return result;
}

std::vector<std::string_view> items_of(std::string_view list) {
  std::vector<std::string_view> items;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    std::string_view item = list.substr(start, end - start);
    while (item.starts_with(' ')) item.remove_prefix(1);
    while (item.ends_with(' ')) item.remove_suffix(1);
    items.push_back(item);
    start = end + 1;
  }
  return items;
}

template <class Value, std::size_t N>
std::vector<Entry<Value>> look_up(std::string_view what, std::string_view list,
                                  const std::array<Entry<Value>, N>& table) {
  if (folded(list) == "all") return {table.begin(), table.end()};
  std::vector<Entry<Value>> found;
  for (const std::string_view item : items_of(list)) {
    const std::string key = folded(item);
    const auto entry = std::find_if(table.begin(), table.end(), [&](const Entry<Value>& e) {
      return key == folded(e.name) || key == e.aliases[0] || key == e.aliases[1];
    });
    if (key.empty() || entry == table.end()) {
      std::string known;
      for (const auto& e : table) known += fmt::format("{}, ", e.name);
      refuse("unknown {} '{}'; expected {}or all", what, item, known);
    }
    found.push_back(*entry);
  }
  return found;
}

template <class Value>
std::vector<Value> values_of(const std::vector<Entry<Value>>& entries) {
  std::vector<Value> values(entries.size());
  std::ranges::transform(entries, values.begin(), &Entry<Value>::value);
  return values;
}

}  // namespace

std::vector<Collective> parse_collectives(std::string_view list) {
  return values_of(look_up("collective", list, collectives));
}

std::vector<Op> parse_ops(std::string_view list) { return values_of(look_up("op", list, ops)); }

std::vector<Type> parse_types(std::string_view list) {
  std::vector<Type> types;
  for (const auto& entry : look_up("datatype", list, dtypes)) {
    const bool quantized = entry.name == "qint8";
    // Not every collective takes quantized input, and not every GPU has fp8.
    const bool special = quantized || entry.name.starts_with("f8");
    if (!special || folded(list) != "all") types.push_back({entry.name, entry.value, quantized});
  }
  return types;
}

std::string all_formats() {
  std::string list = to_string(exact);
  for (const Format format : formats()) list += ", " + to_string(format);
  return list;
}

std::vector<NamedFormat> parse_formats(std::string_view list) {
  const std::string all = all_formats();
  if (folded(list) == "all") list = all;
  std::vector<NamedFormat> formats;
  for (const std::string_view item : items_of(list)) {
    formats.push_back({std::string(item), parse_format(item)});
  }
  return formats;
}

std::size_t parse_bytes(std::string_view flag, std::string_view text) {
  double number = -1;
  const char* const end = text.data() + text.size();
  std::string unit = folded({std::from_chars(text.data(), end, number).ptr, end});
  if (unit.size() == 3 && unit.ends_with("ib")) unit.resize(1);
  if (unit.ends_with('b')) unit.pop_back();
  constexpr std::array<std::string_view, 4> units{"", "k", "m", "g"};
  const auto power = static_cast<int>(std::ranges::find(units, unit) - units.begin());
  const double bytes = std::ldexp(number, 10 * power);
  const bool in_range = bytes >= 0 && bytes <= 0x1p40;
  if (power == std::ssize(units) || !in_range || text.find_first_of("-_") != text.npos) {
    refuse("{}: '{}' is not a size from 0 to 1024G, such as 4096, 32K or 64M", flag, text);
  }
  return static_cast<std::size_t>(bytes);
}

std::string_view name_of(Collective collective) {
  return std::ranges::find(collectives, collective, &Entry<Collective>::value)->name;
}

std::string_view name_of(Op op) { return std::ranges::find(ops, op, &Entry<Op>::value)->name; }

}  // namespace qccl::perf
