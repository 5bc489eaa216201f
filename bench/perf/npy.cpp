#include "npy.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <system_error>

#include "elements.hpp"
#include "refuse.hpp"

namespace qccl::perf {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

std::shared_ptr<void> map_file(const std::string& path, std::size_t bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  void* const memory =
      file < 0 ? MAP_FAILED : mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  const int cause = errno;
  if (file >= 0) close(file);
  if (memory == MAP_FAILED) refuse("{}", std::generic_category().message(cause));
  return {memory, [bytes](void* start) { munmap(start, bytes); }};
}

// Removes the first `bytes` of `rest`, and returns them.
std::string_view take(std::string_view& rest, std::size_t bytes) {
  if (rest.size() < bytes) refuse("the file is cut short in its header");
  const std::string_view taken = rest.substr(0, bytes);
  rest.remove_prefix(bytes);
  return taken;
}

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// Removes the header from `file`, and returns its Python dictionary.
std::string_view take_header(std::string_view& file) {
  if (file.starts_with("PK")) refuse("a .npz archive; save one array with numpy.save");
  if (!magic.starts_with(file.substr(0, magic.size()))) {
    refuse("not a .npy file; write one with numpy.save");
  }
  const int version = static_cast<unsigned char>(take(file, magic.size() + 2)[magic.size()]);
  if (version < 1 || version > 3) refuse(".npy version {} is not 1, 2 or 3", version);
  std::size_t length = 0;
  int shift = 0;
  for (const unsigned char byte : take(file, version == 1 ? 2 : 4)) {
    length |= std::size_t{byte} << shift;
    shift += 8;
  }
  return take(file, length);
}

// The dictionary from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) refuse("the header has no '{}'", key);
  header.remove_prefix(at + key.size());
  skip(header, "'\"");
  skip(header, ": ");
  return header;
}

std::vector<std::size_t> parse_shape(std::string_view text) {
  if (!text.starts_with('(')) refuse("the header's shape is damaged");
  text.remove_prefix(1);
  std::vector<std::size_t> shape;
  for (skip(text, " "); !text.starts_with(')'); skip(text, "L, ")) {  // Python 2 wrote "8L".
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc{}) refuse("the header's shape is damaged");
    text.remove_prefix(end - text.data());
  }
  return shape;
}

std::size_t float_bytes(std::string_view descr) {
  for (const std::size_t bytes :
       {sizeof(Float16), sizeof(float), sizeof(double), sizeof(long double)}) {
    if (descr == fmt::format("<f{}", bytes) || descr == fmt::format(">f{}", bytes)) return bytes;
  }
  refuse("dtype '{}' is not float16, float32, float64 or this machine's longdouble", descr);
}

template <class T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

}  // namespace

NpyFile::NpyFile(const std::string& path) {
  try {
    std::error_code error;
    const std::size_t bytes = std::filesystem::file_size(path, error);
    if (error) refuse("{}", error.message());
    if (bytes == 0) refuse("the file is empty");
    mapping_ = map_file(path, bytes);
    parse({static_cast<const char*>(mapping_.get()), bytes});
  } catch (const ArgumentError& error) {
    refuse("{}: {}", path, error.what());
  }
}

void NpyFile::parse(std::string_view file) {
  const std::string_view header = take_header(file);
  data_ = file.data();

  std::string_view descr = value_of(header, "descr");
  if (descr.starts_with('[')) refuse("a structured array; save one of its fields");
  skip(descr, "'\"");
  descr = descr.substr(0, descr.find_first_of("'\""));
  item_bytes_ = float_bytes(descr);
  swapped_ = descr.starts_with('>') != (std::endian::native == std::endian::big);

  const std::string_view order = value_of(header, "fortran_order");
  fortran_order_ = order.starts_with("True");
  if (!fortran_order_ && !order.starts_with("False")) refuse("the header's order is damaged");

  row_shape_ = parse_shape(value_of(header, "shape"));
  if (std::ranges::count(row_shape_, std::size_t{0}) != 0) refuse("the array has no values");
  // Dividing what is there cannot overflow, as multiplying a damaged shape could.
  std::size_t room = file.size() / item_bytes_;
  for (const std::size_t extent : row_shape_) room /= extent;
  if (room == 0)
    refuse("the file is cut short: {} bytes of data do not fill its shape", file.size());

  if (row_shape_.size() > 1) {
    rows_ = row_shape_.front();
    row_shape_.erase(row_shape_.begin());
  }
  for (const std::size_t extent : row_shape_) columns_ *= extent;
}

double NpyFile::element(std::size_t index) const {
  std::array<char, sizeof(long double)> bytes{};
  std::copy_n(data_ + index * item_bytes_, item_bytes_, bytes.begin());
  if (swapped_) std::reverse(bytes.begin(), bytes.begin() + item_bytes_);
  switch (item_bytes_) {
    case sizeof(Float16):
      return widen(load<Float16>(bytes.data()));
    case sizeof(float):
      return load<float>(bytes.data());
    case sizeof(double):
      return load<double>(bytes.data());
    default:
      return static_cast<double>(load<long double>(bytes.data()));
  }
}

std::vector<double> NpyFile::row(std::size_t index, std::size_t count) const {
  std::vector<double> values(std::min(count, columns_));
  for (std::size_t column = 0; column < values.size(); ++column) {
    if (!fortran_order_) {
      values[column] = element(index * columns_ + column);
      continue;
    }
    // In Fortran order the last axis is the slowest in the file, and the row is the fastest.
    std::size_t position = 0;
    std::size_t rest = column;
    for (auto extent = row_shape_.rbegin(); extent != row_shape_.rend(); ++extent) {
      position = position * *extent + rest % *extent;
      rest /= *extent;
    }
    values[column] = element(position * rows_ + index);
  }
  return values;
}

}  // namespace qccl::perf
