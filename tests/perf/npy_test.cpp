#include "perf/npy.hpp"

#include <limits>

#include "scratch.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

using perf::NpyFile;
using Values = std::vector<double>;

void require_table(const std::string& name) {
  CAPTURE(name);
  const NpyFile file(fixture(name + ".npy"));
  REQUIRE(file.rows() == 3);
  CHECK(file.row(0, 99) == Values{0.5, 10.5, 20.5, 30.5});
  CHECK(file.row(2, 99) == Values{200.5, 210.5, 220.5, 230.5});
  CHECK(file.row(1, 2) == Values{100.5, 110.5});
}

TEST_CASE("every way in which NumPy saves a table gives the same rows") {
  for (const char* name : {"version1", "version2", "version3", "little2", "little4", "little8",
                           "big2", "big4", "big8", "fortran"}) {
    require_table(name);
  }
  if (std::numeric_limits<long double>::digits == 64) {
    require_table("x87");
    require_table("x87_big");
  }
}

TEST_CASE("later axes are flattened in C order, and fewer axes are one row") {
  for (const char* name : {"cube.npy", "cube_fortran.npy"}) {
    CHECK(NpyFile(fixture(name)).row(1, 99) == Values{100.5, 101.5, 102.5, 103.5, 110.5, 111.5,
                                                      112.5, 113.5, 120.5, 121.5, 122.5, 123.5});
  }
  CHECK(NpyFile(fixture("vector.npy")).rows() == 1);
  CHECK(NpyFile(fixture("vector.npy")).row(0, 99) == Values{0.5, 100.5, 200.5});
  CHECK(NpyFile(fixture("scalar.npy")).row(0, 99) == Values{0.5});
}

TEST_CASE("a file without floats is refused with its name and the cause") {
  for (const auto& [name, cause] : {std::pair{"empty.npy", "no values"},
                                    {"integers.npy", "'<i4'"},
                                    {"complex.npy", "'<c8'"},
                                    {"structured.npy", "structured"},
                                    {"archive.npz", ".npz archive"},
                                    {"make.py", "not a .npy file"},
                                    {"missing.npy", "No such file"},
                                    {".", "directory"}}) {
    CHECK_THROWS_WITH(NpyFile(fixture(name)),
                      ContainsSubstring(fixture(name)) && ContainsSubstring(cause));
  }
}

TEST_CASE("a file cut at any byte is refused") {
  const Scratch scratch;
  const std::string whole = contents_of(fixture(GENERATE("version1.npy", "version3.npy")));
  for (std::size_t bytes = 0; bytes < whole.size(); ++bytes) {
    CHECK_THROWS_WITH(NpyFile(scratch.write("cut.npy", whole.substr(0, bytes))),
                      ContainsSubstring(bytes == 0 ? "empty" : "cut short"));
  }
}

TEST_CASE("a damaged header is refused") {
  const Scratch scratch;
  const auto changed = [&](const std::string& from, const std::string& to) {
    std::string file = contents_of(fixture("version1.npy"));
    return NpyFile(scratch.write("changed.npy", file.replace(file.find(from), to.size(), to)));
  };
  CHECK_THROWS_WITH(changed("NUMPY", "NUMPY\4"), ContainsSubstring("version 4"));
  CHECK_THROWS_WITH(changed("(3, 4)", "(-3, 4)}"), ContainsSubstring("shape is damaged"));
  CHECK_THROWS_WITH(changed("(3, 4)", "(3, 4   }"), ContainsSubstring("shape is damaged"));
  CHECK_THROWS_WITH(changed("(3, 4)", "(4294967296, 4294967296)}"), ContainsSubstring("cut short"));
  CHECK_THROWS_WITH(changed("False", "None "), ContainsSubstring("order is damaged"));
  CHECK_THROWS_WITH(changed("descr", "other"), ContainsSubstring("no 'descr'"));
  CHECK(changed("(3, 4)", "(3L, 4L)}").row(1, 1) == Values{100.5});
}

}  // namespace
}  // namespace qccl::test
