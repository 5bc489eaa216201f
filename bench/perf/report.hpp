#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "result.hpp"

namespace qccl::perf {

/// What all results of a run share.
struct Run {
  const Settings& settings;
  int ranks;
  std::string baseline;
  /// 0 without --input.
  std::size_t input_rows;
};

// The table on standard output. Every line but a row starts with '#'.

void print_heading(const Run& run);
void print_columns(const Settings& settings, Collective collective);
void print_row(const Settings& settings, const Result& result);
void print_footer(std::span<const Result> results);

/// Throws ArgumentError if the file of -J cannot be written or is the input. Leaves it as it is.
void check_report_file(const Settings& settings);

/// Writes the file that the settings name. Throws ArgumentError.
void write_json(const Run& run, std::span<const Result> results);

}  // namespace qccl::perf
