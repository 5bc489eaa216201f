#include "harness/world.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <new>
#include <string_view>
#include <thread>

#include "support/memory.hpp"

namespace qccl::conformance {
namespace {

/// Where the threads of a world exchange texts.
class Meeting {
 public:
  explicit Meeting(int ranks) : arriving_(static_cast<std::size_t>(ranks)) {}

  std::vector<std::string> exchange(int rank, const std::string& text) {
    std::unique_lock lock(mutex_);
    const std::size_t round = arrivals_++ / arriving_.size();
    arriving_[rank] = text;
    if (arrivals_ % arriving_.size() == 0) {
      complete_ = arriving_;
      changed_.notify_all();
    }
    changed_.wait(lock, [&] { return arrivals_ / arriving_.size() > round; });
    return complete_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> arriving_, complete_;
  std::size_t arrivals_ = 0;
};

int usage(const std::string& problem) {
  std::fprintf(stderr,
               "%s\nArguments: RANKS [TEXT...] runs the cases whose names contain any TEXT, or "
               "all but the huge ones.\n           -TEXT leaves those out.\n           --list "
               "prints their names.\n",
               problem.c_str());
  return 2;
}

}  // namespace

std::shared_ptr<std::byte> Memory::allocate(std::size_t bytes) {
  constexpr std::size_t huge_page = std::size_t{2} << 20;
  if (bytes < 64 * huge_page) return detail::allocate_host(bytes);
  // Faulting gigabytes in by small pages would take longer than the calls on them.
  auto* data = static_cast<std::byte*>(operator new(bytes, std::align_val_t{huge_page}));
  madvise(data, bytes, MADV_HUGEPAGE);
  return {data, [](std::byte* memory) { operator delete(memory, std::align_val_t{huge_page}); }};
}

void Memory::upload(std::span<const std::byte> from, std::byte* to) {
  std::copy(from.begin(), from.end(), to);
}

void Memory::download(const std::byte* from, std::span<std::byte> to) {
  std::copy_n(from, to.size(), to.begin());
}

Verdict run_threads(const std::function<void(Context&)>& body, int ranks, const Equip& equip) {
  Meeting meeting(ranks);
  std::vector<Verdict> verdicts(static_cast<std::size_t>(ranks));
  std::vector<std::thread> threads(verdicts.size());
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::thread([&, rank] {
      World world{.rank = rank, .size = ranks};
      world.exchange = [&](const std::string& text) { return meeting.exchange(rank, text); };
      equip(world);
      verdicts[rank] = run_rank(body, world);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return verdicts.front();
}

Equip local_equipment() {
  return [made = std::make_shared<std::vector<std::unique_ptr<Transport>>>()](World& world) {
    world.connect = [made, &world] {
      if (world.rank == 0) *made = local_transports(world.size);
      world.exchange("");
      return std::move((*made)[world.rank]);
    };
  };
}

bool take_flag(std::span<char* const>& arguments, std::string_view flag) {
  const bool given = !arguments.empty() && arguments.front() == flag;
  if (given) arguments = arguments.subspan(1);
  return given;
}

std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

int run_program(std::span<char* const> arguments, const Launcher& launcher) {
  std::ranges::sort(cases(), {}, &Case::name);
  const std::string_view first = arguments.empty() ? "" : arguments.front();
  if (first == "--list") {
    for (const Case& each : cases()) {
      if (launcher.prints) std::puts(each.name.c_str());
    }
    return 0;
  }
  int ranks = 0;
  const char* end = first.data() + first.size();
  if (std::from_chars(first.data(), end, ranks).ptr != end || ranks < 1) {
    return usage("The first argument must be the number of ranks.");
  }

  std::vector<std::string> wanted, unwanted;
  const auto names = [](const Case& each, const std::vector<std::string>& texts) {
    return std::ranges::any_of(
        texts, [&](const std::string& text) { return each.name.find(text) != std::string::npos; });
  };
  for (const char* argument : arguments.subspan(1)) {
    const std::string& text =
        *argument == '-' ? unwanted.emplace_back(argument + 1) : wanted.emplace_back(argument);
    if (std::ranges::none_of(cases(), [&](const Case& each) { return names(each, {text}); })) {
      return usage(concat("No case's name contains \"", text, "\"."));
    }
  }

  int ran = 0;
  int failed = 0;
  int skipped = 0;
  for (const Case& each : cases()) {
    if ((wanted.empty() ? each.huge : !names(each, wanted)) || names(each, unwanted)) continue;
    if (ranks < each.min_ranks || ranks > each.max_ranks) continue;
    const char* excuse = launcher.on_nccl ? each.not_on_nccl : each.only_on_nccl;
    if (excuse == nullptr && launcher.out_of_time && launcher.out_of_time()) excuse = "out of time";
    if (excuse != nullptr) {
      ++skipped;
      if (launcher.prints) std::printf("skipped         %s: %s\n", each.name.c_str(), excuse);
      continue;
    }
    const auto start = Clock::now();
    const Verdict verdict = launcher.run(each, ranks);
    ++ran;
    failed += verdict.empty() ? 0 : 1;
    if (!launcher.prints) continue;
    std::printf("%s %5.2f s  %s\n%s", verdict.empty() ? "ok    " : "FAILED",
                std::chrono::duration<double>(Clock::now() - start).count(), each.name.c_str(),
                verdict.c_str());
    std::fflush(stdout);
  }
  if (ran == 0) return usage(concat("No selected case runs at ", ranks, " ranks."));
  if (launcher.prints) {
    std::printf("%d of %d cases failed at %d ranks, and %d were skipped\n", failed, ran, ranks,
                skipped);
  }
  return failed == 0 ? 0 : 1;
}

}  // namespace qccl::conformance
