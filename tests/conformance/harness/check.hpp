#pragma once

// Cases and checks. Ranks may be threads and a GPU machine may have no test framework, so the
// suite brings these few lines of its own.

#include <climits>
#include <string>
#include <vector>

#include "support/text.hpp"

namespace qccl::conformance {

using detail::concat;

class Context;

/// A body that every rank runs.
struct Case {
  std::string name;
  void (*body)(Context&) = nullptr;
  int min_ranks = 1;
  int max_ranks = INT_MAX;
  /// Takes gigabytes, so it runs only when the command line names it.
  bool huge = false;
  /// Why it does not apply to NCCL, and why to no other transport. Null where it does.
  const char* not_on_nccl = nullptr;
  const char* only_on_nccl = nullptr;
};

/// Every CASE of the program.
std::vector<Case>& cases();

struct Registration {
  explicit Registration(const Case& added) { cases().push_back(added); }
};

/// What the checks of one rank have found.
struct Findings {
  int checks = 0;
  std::vector<std::string> failures;
  std::vector<std::string> notes;
};

/// The calling thread's findings.
Findings& findings();

/// Records a failure with the current notes. The rank goes on, so it stays in step with its peers.
void fail(const std::string& what);

/// Adds a line to the failures that happen while it lives, or that unwind through it.
class Note {
 public:
  template <class... Parts>
  explicit Note(const Parts&... parts) : depth_(findings().notes.size()) {
    findings().notes.push_back(concat(parts...));
  }
  Note(const Note&) = delete;
  Note& operator=(const Note&) = delete;
  ~Note();

 private:
  std::size_t depth_;
};

}  // namespace qccl::conformance

/// Fails unless `condition` holds, and then prints the other arguments. Evaluates to the condition.
#define EXPECT(condition, ...)                                                           \
  (++findings().checks,                                                                  \
   (condition) || (fail(concat(__FILE_NAME__, ":", __LINE__,                             \
                               ": expected " #condition __VA_OPT__(": ", __VA_ARGS__))), \
                   false))

/// Defines a case, whose body sees `ctx`. The other arguments are designated members of Case.
#define CASE(title, ...) QCCL_CASE_AT(__LINE__, title, __VA_ARGS__)
#define QCCL_CASE_AT(line, ...) QCCL_CASE_NAMED(line, __VA_ARGS__)
#define QCCL_CASE_NAMED(line, title, ...)                                                      \
  void case_##line(Context&);                                                                  \
  const Registration registration_##line({.name = (title), .body = case_##line, __VA_ARGS__}); \
  void case_##line(Context& ctx)
