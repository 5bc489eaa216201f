#include "torch/mail.hpp"

#include <cstring>

#include "tensor/check.hpp"
#include "torch/call.hpp"
#include "torch/patience.hpp"
#include "torch/quantized.hpp"
#include "transport/common.hpp"

namespace qccl::pytorch {
namespace {

constexpr int notice_tag = Link::first_tag;
/// Up to this size, copying a tensor twice is quicker than sending it apart from its notice.
constexpr std::size_t most_enclosed = std::size_t{256} << 10;
/// After enclosing this much for a peer, a sender waits for a receive, so copies cannot pile up.
constexpr std::size_t most_unreceived = std::size_t{16} << 20;
constexpr std::size_t bytes_a_letter = 512;

std::byte* bytes_in(const at::Tensor& tensor) { return static_cast<std::byte*>(tensor.data_ptr()); }

bool is_plain_bytes(const at::Tensor& tensor) {
  return tensor.is_cpu() && !tensor.is_quantized() && tensor.is_contiguous();
}

}  // namespace

struct Mail::Letter {
  Notice notice;
  /// Its tensor is here, or a job has been posted that receives it.
  bool claimed = false;
  /// Its tensor, if that came before its receive.
  at::Tensor copy;
};

Mail::Mail(Communicators& communicators)
    : communicators_(communicators),
      link_(communicators.link()),
      peers_(static_cast<std::size_t>(link_.size())) {}

Mail::~Mail() { stop_listening(); }

void Mail::check(const TensorList& tensors, std::optional<int> peer, const char* call) const {
  if (tensors.size() != 1) detail::reject(call, " takes one tensor, not ", tensors.size());
  if (const char* defect = view_of(tensors[0]).defect()) {
    detail::reject(call, ": the tensor ", defect);
  }
  if (peer && (*peer < 0 || *peer >= link_.size() || *peer == link_.rank())) {
    detail::reject(call, ": on rank ", link_.rank(), ", the peer is ", *peer,
                   ", but must be another rank below ", link_.size());
  }
}

void Mail::send(const c10::intrusive_ptr<Work>& work, int peer, int tag) {
  check(work->task().inputs, peer, "send");
  const at::Tensor& tensor = work->task().inputs[0];
  if (const char* defect = tensor.is_quantized() ? quantizer_defect(tensor) : nullptr) {
    detail::reject("send: the tensor is refused: ", defect);
  }

  std::atomic<std::size_t>& unreceived = peers_[peer].unreceived;
  const bool encloses = is_plain_bytes(tensor) && tensor.nbytes() <= most_enclosed &&
                        (unreceived += bytes_a_letter + tensor.nbytes()) <= most_unreceived;
  const Notice notice{tensor.numel(), tag, tensor.scalar_type(), tensor.is_cuda(), encloses};
  const std::size_t enclosed = encloses ? tensor.nbytes() : 0;
  const at::Tensor envelope = at::empty({std::int64_t(sizeof notice + enclosed)}, at::kByte);
  std::memcpy(bytes_in(envelope), &notice, sizeof notice);
  std::copy_n(bytes_in(tensor), enclosed, bytes_in(envelope) + sizeof notice);

  const auto transfer = std::make_shared<Link::Transfer>();
  const auto body = [=, this](Stream stream) {
    Patience patience(communicators_.timeout());
    const auto heard = [&](Clock::time_point deadline) {
      if (link_.wait(*transfer, deadline)) return true;
      link_.check(*transfer);
      link_.check_peers();
      return transfer->done;
    };
    if (!patience.wait(heard)) patience.time_out(std::array{peer});
    if (encloses) return communicators_.count(Collective::send, enclosed, envelope.nbytes());
    const auto [comm, to] = communicators_.for_sends(tensor.device(), link_.rank(), peer);
    tensor.is_quantized() ? send_quantized(comm, tensor, to, {.stream = stream})
                          : comm.send(Tensors(view_of(tensor)), to, {.stream = stream});
    peers_[peer].unreceived = 0;
  };

  // Notices and tensors must go in the same order.
  const std::lock_guard lock(send_mutex_);
  *transfer = link_.start(true, peer, notice_tag, envelope);
  Worker& outbox = peers_[peer].outbox;
  outbox.enqueue([=, &outbox] { work->run(outbox, body); });
}

void Mail::receive(const c10::intrusive_ptr<Work>& work, int peer, int tag) {
  check(work->task().outputs, peer == Link::any_peer ? std::nullopt : std::optional(peer), "recv");
  detail::check_writable(view_of(work->task().outputs[0]), "recv: the tensor");

  std::unique_lock lock(mutex_);
  if (closed_) std::rethrow_exception(closed_);
  const auto patience = std::min(communicators_.timeout(), Patience::longest);
  const Receive receive{work, peer, tag, Clock::now() + patience};
  if (match(receive)) return;
  expect_notice();
  receives_.push_back(receive);
  if (!listener_.joinable()) listener_ = std::thread([this] { listen(); });
  lock.unlock();
  wanted_.notify_one();
}

bool Mail::match(const Receive& receive) {
  const bool any = receive.peer == Link::any_peer;
  for (int peer = any ? 0 : receive.peer; peer < (any ? link_.size() : receive.peer + 1); ++peer) {
    auto& letters = peers_[peer].letters;
    const auto found = std::ranges::find(letters, receive.tag,
                                         [](const auto& letter) { return letter->notice.tag; });
    if (found == letters.end()) continue;

    const std::shared_ptr<Letter> letter = std::move(*found);
    std::vector<std::shared_ptr<Letter>> ahead;
    for (auto earlier = letters.begin(); earlier != found; ++earlier) {
      if (!std::exchange((*earlier)->claimed, true)) ahead.push_back(*earlier);
    }
    letters.erase(found);
    receive.work->set_source(peer);
    const auto body = [=, this, work = receive.work](Stream stream) {
      const Patience patience(communicators_.timeout());
      const at::Tensor& output = work->task().outputs[0];
      for (const auto& earlier : ahead) fetch(*earlier, peer, output.device(), stream);
      deliver(*letter, peer, output, stream);
    };
    Worker& inbox = peers_[peer].inbox;
    inbox.enqueue([=, &inbox, work = receive.work] { work->run(inbox, body); });
    return true;
  }
  return false;
}

/// `device` and `stream` are those of the receive that this is done for.
void Mail::fetch(Letter& letter, int peer, c10::Device device, Stream stream) {
  const Notice& notice = letter.notice;
  if (!notice.on_gpu) {
    device = at::kCPU;
  } else if (!device.is_cuda()) {
    if (!communicators_.gpu()) {
      throw ArgumentError(
          "recv: a GPU tensor was sent ahead of this host tensor, and the group has not used a GPU "
          "yet; receive that one first");
    }
    device = *communicators_.gpu();
  }
  const c10::DeviceGuard guard(device);
  const auto [comm, from] = communicators_.for_sends(device, peer, link_.rank());
  if (c10::isQIntType(notice.dtype)) {
    letter.copy = receive_quantized(comm, notice.dtype, device, from, {.stream = stream});
  } else {
    letter.copy = at::empty({notice.count}, at::device(device).dtype(notice.dtype));
    comm.recv(Tensors(view_of(letter.copy)), from, {.stream = stream});
  }
  // The receive that takes it may be on another stream.
  if (notice.on_gpu) c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device).synchronize();
}

void Mail::deliver(Letter& letter, int peer, const at::Tensor& output, Stream stream) {
  const Notice& notice = letter.notice;
  if (!letter.copy.defined() && notice.on_gpu == output.is_cuda() &&
      notice.dtype == output.scalar_type() && notice.count == output.numel() &&
      !output.is_quantized()) {
    const auto [comm, from] = communicators_.for_sends(output.device(), peer, link_.rank());
    return comm.recv(Tensors(view_of(output)), from, {.stream = stream});
  }

  if (!letter.copy.defined()) fetch(letter, peer, output.device(), stream);
  const auto expect = [&](const char* field, const auto& sent, const auto& wanted) {
    if (sent == wanted) return;
    detail::reject("recv: ranks disagree on ", field, ": rank ", peer, " has ", sent, ", rank ",
                   link_.rank(), " has ", wanted);
  };
  expect("dtype", c10::getDtypeNames(notice.dtype).first,
         c10::getDtypeNames(output.scalar_type()).first);
  expect("count", notice.count, output.numel());
  if (notice.encloses) communicators_.count(Collective::recv, output.nbytes(), 0);
  if (output.is_quantized()) {
    expect("shape", letter.copy.sizes(), output.sizes());
    assign_quantized(output, letter.copy);
  } else if (is_plain_bytes(letter.copy) && is_plain_bytes(output)) {
    // PyTorch cannot copy every dtype.
    std::copy_n(bytes_in(letter.copy), output.nbytes(), bytes_in(output));
  } else {
    output.copy_(letter.copy.view(output.sizes()));
  }
}

/// Throws if a receive has waited too long, or for a rank that has gone.
void Mail::check_receives() {
  const std::lock_guard lock(mutex_);
  if (!receives_.empty()) link_.check_peers();
  for (Receive& receive : receives_) {
    const bool any = receive.peer == Link::any_peer;
    bool possible = false;
    for (int peer = 0; peer < link_.size() && !possible; ++peer) {
      possible = (any ? peer != link_.rank() : peer == receive.peer) && link_.connected(peer);
    }
    const std::string from = any ? "any rank" : detail::concat("rank ", receive.peer);
    if (!possible && std::exchange(receive.deserted, true)) {
      detail::fail_transport("recv from ", from, ": it has left the group");
    }
    if (Clock::now() >= receive.deadline) {
      throw TimeoutError(detail::concat("recv: timed out after ", communicators_.timeout().count(),
                                        " ms waiting for ", from, " to send with tag ",
                                        receive.tag));
    }
  }
}

void Mail::expect_notice() {
  if (next_.work) return;
  if (!incoming_.defined()) incoming_ = at::empty({sizeof(Notice) + most_enclosed}, at::kByte);
  next_ = link_.start(false, Link::any_peer, notice_tag, incoming_);
}

/// Returns the next notice's transfer, or null once no receive is taken any more.
Link::Transfer* Mail::await_receives() {
  std::unique_lock lock(mutex_);
  wanted_.wait(lock, [&] { return closed_ || !receives_.empty(); });
  if (closed_) return nullptr;
  expect_notice();
  return &next_;
}

/// Reads the notice that has arrived.
std::shared_ptr<Mail::Letter> Mail::open(int peer) {
  const auto letter = std::make_shared<Letter>();
  const Notice& notice = letter->notice;
  std::memcpy(&letter->notice, bytes_in(incoming_), sizeof notice);
  if (notice.count < 0 || static_cast<std::uint8_t>(notice.dtype) >= c10::NumScalarTypes ||
      (notice.encloses &&
       std::cmp_greater(notice.count, most_enclosed / c10::elementSize(notice.dtype)))) {
    detail::fail_transport("recv: rank ", peer, " sent a malformed notice");
  }
  if (notice.encloses) {
    letter->claimed = true;
    letter->copy = at::empty({notice.count}, notice.dtype);
    std::copy_n(bytes_in(incoming_) + sizeof notice, letter->copy.nbytes(), bytes_in(letter->copy));
  }
  return letter;
}

void Mail::sort() {
  const int peer = next_.work->sourceRank();
  const std::shared_ptr<Letter> letter = open(peer);
  std::list<Receive> matched;  // Outlives the lock, as releasing a tensor may need Python's.
  const std::lock_guard lock(mutex_);
  next_ = {};
  peers_[peer].letters.push_back(letter);
  const auto first = std::ranges::find_if(receives_, [&](const Receive& r) { return match(r); });
  if (first != receives_.end()) matched.splice(matched.end(), receives_, first);
}

void Mail::listen() {
  std::exception_ptr failure;
  try {
    for (auto checked = Clock::now(); Link::Transfer* next = await_receives();) {
      if (link_.wait(*next, Clock::now() + Link::period)) {
        sort();
        if (Clock::now() < checked + Link::period) continue;
      }
      check_receives();
      checked = Clock::now();
    }
  } catch (...) {
    failure = std::current_exception();
    communicators_.abort();
  }
  std::unique_lock lock(mutex_);
  if (!closed_) closed_ = failure;
  next_ = {};
  const std::list<Receive> unmatched = std::exchange(receives_, {});
  lock.unlock();
  for (const Receive& receive : unmatched) receive.work->fail(closed_);
}

void Mail::stop_listening() {
  std::unique_lock lock(mutex_);
  if (!closed_) closed_ = std::make_exception_ptr(TransportError("recv: the group was destroyed"));
  wanted_.notify_one();
  lock.unlock();
  if (listener_.joinable()) listener_.join();
}

bool Mail::drain(Clock::time_point deadline) {
  return std::ranges::all_of(peers_, [&](Peer& peer) {
    return peer.outbox.drain(deadline) && peer.inbox.drain(deadline);
  });
}

}  // namespace qccl::pytorch
