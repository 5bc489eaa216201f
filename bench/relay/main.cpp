// The delay of tools/shaped-link, where the kernel has no netem. It reads IPv4 packets from a TUN
// device and writes each back when it is due. Every process counts as a host with its own link.

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <malloc.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <string_view>
#include <system_error>

#include "network.hpp"
#include "socket_owner.hpp"

namespace qccl::relay {
namespace {

using Clock = Time::clock;

// A virtio header goes before each packet. It says that the checksum need not be computed.
constexpr std::size_t virtio_bytes = 10;
constexpr std::size_t max_bytes = virtio_bytes + IP_MAXPACKET;

struct Packet {
  std::unique_ptr<char, decltype(&std::free)> data;
  std::size_t bytes;

  template <class Header>
  Header header_at(std::size_t offset) const {
    Header header{};
    offset = std::min(virtio_bytes + offset, bytes);
    std::memcpy(&header, data.get() + offset, std::min(sizeof header, bytes - offset));
    return header;
  }
};

void check(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

class Relay {
 public:
  Relay(std::string_view name, Clock::duration delay, double bits_a_second)
      : device_(open("/dev/net/tun", O_RDWR | O_NONBLOCK)), network_(delay, bits_a_second) {
    check(device_ >= 0, "/dev/net/tun");
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
    check(ioctl(device_, TUNSETIFF, &request) == 0, "making a TUN device");
    check(ioctl(device_, TUNSETOFFLOAD, TUN_F_CSUM) == 0, "turning its checksums off");
  }

  [[noreturn]] void run() {
    for (;;) {
      while (const std::optional<Packet> due = network_.receive(Clock::now())) {
        check(write(device_, due->data.get(), due->bytes) >= 0, "writing a packet");
      }
      if (wait_for_packet()) take_packet();
    }
  }

 private:
  bool wait_for_packet() {
    const auto left = std::max(network_.next_arrival() - Clock::now(), Clock::duration{});
    const auto [seconds, nanoseconds] =
        std::lldiv(std::chrono::nanoseconds(left).count(), std::nano::den);
    const timespec timeout{seconds, nanoseconds};
    pollfd input{device_, POLLIN};
    return ppoll(&input, 1, &timeout, nullptr) > 0;
  }

  void take_packet() {
    void* const room = std::malloc(max_bytes);
    const ssize_t bytes = read(device_, room, max_bytes);
    check(bytes > 0, "reading a packet");
    const Time now = Clock::now();
    Packet packet{{static_cast<char*>(std::realloc(room, bytes)), std::free},
                  static_cast<std::size_t>(bytes)};

    const auto ip = packet.header_at<iphdr>(0);
    const auto tcp = packet.header_at<tcphdr>(std::size_t{4} * ip.ihl);
    if (ip.protocol != IPPROTO_TCP) return network_.send_express(now, std::move(packet));

    const std::uint16_t source = ntohs(tcp.source);
    const std::uint16_t destination = ntohs(tcp.dest);
    auto& flow = flows_[{source, destination}];
    if (tcp.syn && flow.waiting.empty()) {
      flow.from = socket_owner(source, destination);
      flow.to = socket_owner(destination, source);
    }
    // A sender's whole window waits in these queues, since they drop nothing. Acknowledgements
    // behind it would stall the other direction.
    const bool only_acknowledges =
        ntohs(ip.tot_len) == 4 * (ip.ihl + tcp.doff) && !tcp.fin && !tcp.rst;
    if (only_acknowledges) return network_.send_express(now, std::move(packet));
    network_.send(now, flow, std::move(packet), ntohs(ip.tot_len));
  }

  int device_;
  std::map<std::pair<std::uint16_t, std::uint16_t>, Network<Packet>::Flow> flows_;
  Network<Packet> network_;
};

// Ranks that spin on every core would otherwise add a time slice to the delay.
void run_promptly() {
  prctl(PR_SET_TIMERSLACK, 1);
  const sched_param lowest{1};
  if (sched_setscheduler(0, SCHED_FIFO, &lowest) != 0) {
    std::perror("qccl-relay: busy cores will lengthen the delay, for want of real-time priority");
  }
  // Memory that went back to the kernel would be faulted in again for the next window.
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
}

}  // namespace
}  // namespace qccl::relay

int main(int argc, char** argv) try {
  using namespace qccl::relay;
  if (argc != 4) {
    std::fputs("usage: qccl-relay DEVICE ONE-WAY-MICROSECONDS BITS-A-SECOND\n", stderr);
    return EXIT_FAILURE;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::chrono::duration<double, std::micro> delay(std::atof(argv[2]));
  Relay relay(argv[1], std::chrono::round<Clock::duration>(delay), std::atof(argv[3]));
  run_promptly();
  std::puts("ready");
  std::fflush(stdout);
  relay.run();
} catch (const std::exception& error) {
  std::fprintf(stderr, "qccl-relay: %s\n", error.what());
  return EXIT_FAILURE;
}
