// The public functions of qccl/encode.hpp.

#include "codec/codec.hpp"
#include "format/check.hpp"
#include "format/layout.hpp"
#include "qccl/encode.hpp"
#include "support/text.hpp"

namespace qccl {
namespace {

using detail::reject;

/// Checks the arguments that all the functions have, and returns the size of the encoded form.
std::size_t checked_size(const TensorView& values, Format format) {
  detail::check(format);
  if (format.encoding == Encoding::exact) reject("the format is exact: expected a lossy one");
  check_readable(values, "values");
  if (!is_compressible(values.dtype())) {
    reject("values has dtype ", to_string(values.dtype()),
           ": expected float32, float16 or bfloat16");
  }
  return detail::encoded_bytes(format, values.count());
}

void check_apart(const TensorView& values, std::span<const std::byte> encoded) {
  const TensorView bytes(encoded.data(), DType::byte, {std::ssize(encoded)}, {}, values.device());
  if (overlap(values, bytes)) reject("values shares memory with its encoded form");
}

/// The codec and the stream that reach `values`.
OnGpu way_to(const TensorView& values, const OnGpu& gpu) {
  if (values.device() == Device::cpu) return {detail::cpu_codec()};
  if (!gpu.codec) reject("values is in CUDA memory, and without an OnGpu this takes host tensors");
  return gpu;
}

/// The view's own memory if that is contiguous, or else room for a copy of it.
std::shared_ptr<std::byte> contiguous_memory(const TensorView& values, const OnGpu& way) {
  if (!values.contiguous()) return way.codec->borrow(values.bytes(), way.stream);
  return {std::shared_ptr<void>(), static_cast<std::byte*>(values.data())};
}

void encode_checked(const TensorView& values, Format format, std::byte* to, const OnGpu& gpu) {
  if (values.count() == 0) return;
  const OnGpu way = way_to(values, gpu);
  const auto flat = contiguous_memory(values, way);
  if (!values.contiguous())
    way.codec->gather(detail::strided(values), 0, values.bytes(), flat.get(), {way.stream});
  const detail::Term term{flat.get()};
  const detail::FusedStep step{.count = values.count(), .terms = {&term, 1}, .encoded = to};
  way.codec->fuse(format, values.dtype(), {&step, 1}, {way.stream});
}

void decode_checked(const std::byte* from, Format format, const TensorView& values,
                    const OnGpu& gpu) {
  if (values.count() == 0) return;
  const OnGpu way = way_to(values, gpu);
  const auto flat = contiguous_memory(values, way);
  const detail::Term term{.data = from, .encoded = true};
  const detail::FusedStep step{.count = values.count(), .terms = {&term, 1}, .stored = flat.get()};
  way.codec->fuse(format, values.dtype(), {&step, 1},
                  detail::output_launch(way.stream, values.bytes()));
  if (!values.contiguous())
    way.codec->scatter(flat.get(), detail::strided(values), 0, values.bytes(), {way.stream});
}

}  // namespace

std::size_t encoded_bytes(const TensorView& values, Format format) {
  return detail::in_call("encoded_bytes", [&] { return checked_size(values, format); });
}

std::span<std::byte> encode(const TensorView& values, Format format, std::span<std::byte> buffer,
                            const OnGpu& gpu) {
  return detail::in_call("encode", [&] {
    const std::size_t size = checked_size(values, format);
    if (buffer.size() < size) {
      reject("the buffer has ", buffer.size(), " bytes: expected at least ", size);
    }
    check_apart(values, buffer.first(size));
    encode_checked(values, format, buffer.data(), gpu);
    return buffer.first(size);
  });
}

std::vector<std::byte> encode(const TensorView& values, Format format) {
  return detail::in_call("encode", [&] {
    std::vector<std::byte> encoded(checked_size(values, format));
    encode_checked(values, format, encoded.data(), {});
    return encoded;
  });
}

void decode(std::span<const std::byte> encoded, Format format, const TensorView& values,
            const OnGpu& gpu) {
  detail::in_call("decode", [&] {
    const std::size_t size = checked_size(values, format);
    check_writable(values, "values");
    if (encoded.size() != size) {
      reject("the encoded form has ", encoded.size(), " bytes: expected ", size, " for ",
             values.count(), " values in ", to_string(format));
    }
    check_apart(values, encoded);
    decode_checked(encoded.data(), format, values, gpu);
  });
}

}  // namespace qccl
