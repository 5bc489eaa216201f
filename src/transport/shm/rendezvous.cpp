#include "transport/shm/rendezvous.hpp"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "transport/common.hpp"

namespace qccl::detail::shm {
namespace {

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

/// A caller's first words.
struct Hello {
  std::array<std::uint64_t, 2> token;
  std::uint64_t index;
};

File open_socket() { return {socket(AF_UNIX, SOCK_SEQPACKET | socket_flags, 0), "socket"}; }

/// Calls bind or connect with the invitation's address.
template <class Call>
bool attach(Call call, const File& socket, const Invitation& invitation) {
  const std::string name = concat("qccl-", std::hex, invitation.name[0], invitation.name[1]);
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) == 0;
}

bool same_user(const File& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid();
}

/// A message of two file descriptors: a rank's memory and its process.
class Parcel {
 public:
  static void send(const File& socket, const File& memory, const File& process) {
    Parcel parcel;
    const Descriptors descriptors{memory.get(), process.get()};
    cmsghdr* header = CMSG_FIRSTHDR(&parcel.message_);
    header->cmsg_len = CMSG_LEN(sizeof descriptors);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &descriptors, sizeof descriptors);
    check(sendmsg(socket.get(), &parcel.message_, MSG_NOSIGNAL) == 1, "sendmsg");
  }

  /// What did not arrive is empty.
  static std::pair<File, File> receive(const File& socket) {
    Parcel parcel;
    check(recvmsg(socket.get(), &parcel.message_, MSG_CMSG_CLOEXEC) >= 0, "recvmsg");
    Descriptors descriptors{-1, -1};
    const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message_);
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&descriptors, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    }
    return {File(descriptors[0]), File(descriptors[1])};
  }

 private:
  using Descriptors = std::array<int, 2>;

  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(Descriptors))> control_{};
  msghdr message_{.msg_iov = &data_,
                  .msg_iovlen = 1,
                  .msg_control = control_.data(),
                  .msg_controllen = control_.size()};
};

}  // namespace

Rendezvous::Rendezvous() : listener_(open_socket()) {
  check(getentropy(&invitation_, sizeof invitation_) == 0, "getentropy");
  check(attach(bind, listener_, invitation_), "bind");
  check(listen(listener_.get(), SOMAXCONN) == 0, "listen");
}

void Rendezvous::call(int rank, std::vector<Neighbor> neighbors) {
  neighbors_ = std::move(neighbors);
  index_ = std::ranges::find(neighbors_, rank, &Neighbor::rank) - neighbors_.begin();
  sockets_.resize(neighbors_.size());
  for (std::size_t i = 0; i < index_; ++i) {
    const auto& [peer, invitation] = neighbors_[i];
    const File& socket = sockets_[i] = open_socket();
    const std::string step = concat("connecting to rank ", peer);
    check(attach(connect, socket, invitation), step.c_str());
    if (!same_user(socket)) fail_transport("rank ", peer, " runs as another user");
    const Hello hello{invitation.token, index_};
    check(send(socket.get(), &hello, sizeof hello, MSG_NOSIGNAL) > 0, step.c_str());
  }
}

/// Every rank has called by now, so anything else in the queue is a stranger's.
void Rendezvous::answer() {
  for (std::size_t missing = neighbors_.size() - index_ - 1; missing > 0;) {
    File socket(accept4(listener_.get(), nullptr, nullptr, socket_flags), "accept");
    Hello hello{};
    if (same_user(socket) && recv(socket.get(), &hello, sizeof hello, 0) == sizeof hello &&
        hello.token == invitation_.token && hello.index > index_ && hello.index < sockets_.size() &&
        !sockets_[hello.index]) {
      sockets_[hello.index] = std::move(socket);
      --missing;
    }
  }
}

std::unique_ptr<Host> Rendezvous::trade(std::size_t staging_bytes,
                                        std::chrono::milliseconds timeout) {
  answer();
  const std::size_t ranks = neighbors_.size();
  const Layout layout(ranks, staging_bytes);
  const File memory = Segment::create(layout);
  const File process(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)), "pidfd_open");
  auto host =
      std::make_unique<Host>(neighbors_[index_].rank, std::make_shared<Heap>(memory, layout));

  // Taking turns keeps the descriptors in transit, which the system limits, to two a rank.
  for (std::size_t step = 1; step < ranks; ++step) {
    Parcel::send(sockets_[(index_ + step) % ranks], memory, process);
    const std::size_t from = (index_ + ranks - step) % ranks;
    const int rank = neighbors_[from].rank;
    if (!readable(sockets_[from], Clock::now() + timeout))
      fail_transport("rank ", rank, " is late");
    auto [its_memory, its_process] = Parcel::receive(sockets_[from]);
    if (!its_process) fail_transport("the memory of rank ", rank, " did not arrive");
    host->add(std::make_unique<Peer>(rank, its_memory, std::move(its_process), from, host->heap(),
                                     index_));
  }
  return host;
}

}  // namespace qccl::detail::shm
