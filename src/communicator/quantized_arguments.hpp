#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "communicator/arguments.hpp"
#include "pack/table.hpp"

// Checks that the calls on quantized tensors share. Each throws ArgumentError.
namespace qccl::detail {

/// The one device of a call's quantized tensors.
Device device_of(const Team& team, std::span<const QuantizedView> inputs,
                 std::span<const QuantizedView> outputs);

/// Checks the parameters of an input that is to be dequantized. If the agreement is deferred, so is
/// this.
void check_input(Agreement& agreement, Workspace& workspace, Stream stream,
                 const QuantizedView& input, const Layout& layout);

/// The output of `call`, which must be able to take the dequantized values of `input`, if any.
Flat float_output(const Team& team, const Call& call, const QuantizedView* input);

/// The size of axis 0.
std::size_t count_rows(const Layout& layout, const Name& name);

/// Checks that no rank's rows begin inside a block or a byte. If they are to be `joined` with other
/// rows, they must not end inside one either.
void check_cuts(const Layout& layout, const Name& name, std::span<const Range> rows, bool joined);

/// The elements of each range of rows.
std::vector<Range> elements_of(std::span<const Range> rows, const Layout& layout);

/// The dtype of the largest tensor, if there is one.
std::optional<DType> bulk_of(const Table& table);

/// Adds the parts of tensors at their places in a packed buffer that starts at `position`.
void add_packed(Aliasing& aliasing, std::span<const QuantizedView> views, const Table& table,
                std::size_t position, bool output);

/// A table's bytes as a note, and back.
std::string_view text_of(const Table& table);
Table table_in(std::string_view note);

/// How the tensors that rank `a` has differ from those that rank `b` has or expects. Empty if they
/// do not.
std::string compare(int a, const Table& of_a, int b, const Table& of_b);

}  // namespace qccl::detail
