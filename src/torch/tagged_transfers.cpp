#include "torch/tagged_transfers.hpp"

#include "support/text.hpp"
#include "torch/call.hpp"

namespace qccl::pytorch {
namespace {

using Route = Notice::Route;

constexpr std::size_t envelope_bytes = sizeof(Notice) + Notice::most_enclosed;

/// A payload on the mesh goes in pieces, so that a slow transfer is not taken for a silence. Of
/// sizes from 128 KiB to 64 MiB, this is also the quickest.
constexpr std::size_t piece_bytes = std::size_t{512} << 10;

std::unique_ptr<Channel> notice_channel(Mesh& mesh, Communicator& host, bool sends, int peer) {
  return host.shares_memory(peer)
             ? shared_memory_channel(host.transport(), sends, peer)
             : mesh_channel(mesh, sends, peer, Mesh::notice_tag, host.round_trip());
}

}  // namespace

void TaggedTransfers::push_pieces(StepQueue& queue, const at::Tensor& tensor) {
  const auto owner = std::make_shared<at::Tensor>(tensor);
  for (std::span rest = bytes_in(tensor); !rest.empty();) {
    const std::span piece = rest.first(std::min(rest.size(), piece_bytes));
    queue.push({.message = piece, .owner = owner});
    rest = rest.subspan(piece.size());
  }
}

struct TaggedTransfers::Incoming {
  Letter letter;
  /// It has no payload, or the step that takes it has been pushed.
  bool claimed = letter.notice().route == Route::enclosed;
  /// Its sender waits for no verdict, or has been given one.
  bool answered = letter.notice().serial == 0;
};

TaggedTransfers::Peer::Peer(Mesh& mesh, Communicator& host, int rank,
                            const StepQueue::OnError& on_error)
    : notices_out(mesh, notice_channel(mesh, host, true, rank), on_error),
      payloads_out(mesh, mesh_channel(mesh, true, rank, Mesh::payload_tag), on_error),
      notices_in(mesh, notice_channel(mesh, host, false, rank), on_error),
      payloads_in(mesh, mesh_channel(mesh, false, rank, Mesh::payload_tag), on_error) {}

TaggedTransfers::TaggedTransfers(Communicators& communicators)
    : communicators_(communicators), mesh_(communicators.mesh()), host_(communicators.host()) {}

Cargo TaggedTransfers::cargo_of(const Task& task, std::optional<int> peer) const {
  const bool sends = task.type == c10d::OpType::SEND;
  const TensorList& tensors = sends ? task.inputs : task.outputs;
  const char* const call = sends ? "send" : "recv";
  if (!task.labels && tensors.size() != 1) {
    detail::reject(call, " takes one tensor, not ", tensors.size());
  }
  detail::in_call(call, [&] {
    for (const at::Tensor& tensor : tensors)
      (sends ? check_readable : check_writable)(view_of(tensor), "the tensor");
  });
  if (peer && (*peer < 0 || *peer >= mesh_.size() || *peer == mesh_.rank())) {
    detail::reject(call, ": on rank ", mesh_.rank(), ", the peer is ", *peer,
                   ", but must be another rank below ", mesh_.size());
  }
  const Notice::Kind kind = task.labels      ? Notice::Kind::labelled
                            : task.announces ? Notice::Kind::announcement
                                             : Notice::Kind::tensor;
  return {Parcel{tensors, task.labels.value_or(std::vector<Label>())}.pinned(), kind, task.format};
}

TaggedTransfers::Peer& TaggedTransfers::peer_at(int rank) {
  if (const auto found = peers_.find(rank); found != peers_.end()) return found->second;
  const auto on_error = [this, rank](const std::exception& error) { fail_for(rank, error); };
  return peers_.try_emplace(rank, mesh_, host_, rank, on_error).first->second;
}

std::size_t& TaggedTransfers::unmatched_from(int peer) {
  return peer == Mesh::any_peer ? unmatched_from_any_ : peer_at(peer).unmatched;
}

/// For a step that blocks in a communicator, whose clock runs only while somebody waits.
ScopedTimeout TaggedTransfers::timeout_for(const StepQueue& queue) const {
  return ScopedTimeout(communicators_.timeout(), &queue.overdue);
}

void TaggedTransfers::check_open(const char* call) const {
  if (!closed_.empty()) detail::fail_transport(call, ": ", closed_);
}

void TaggedTransfers::admit(const TransferPtr& transfer) {
  if (!monitor_.joinable()) monitor_ = std::thread([this] { monitor(); });
  transfer->work->set_progress(
      [weak = weak_from_this(), transfer](Clock::time_point deadline, Clock::duration waited) {
        const std::shared_ptr<TaggedTransfers> tagged = weak.lock();
        return !tagged || tagged->wait(*transfer, deadline, waited);
      });
  ++unfinished_;
  alert_monitor();
}

/// Tells the letter's sender how its receive has ended, if it wants to know. It needs the lock.
void TaggedTransfers::answer(Incoming& incoming, std::string_view error) {
  if (std::exchange(incoming.answered, true)) return;
  const Letter& letter = incoming.letter;
  error = error.substr(0, Notice::most_enclosed);
  const Notice verdict{.route = Route::enclosed,
                       .kind = Notice::Kind::verdict,
                       .tag = letter.notice().serial,
                       .count = std::ssize(error)};
  const Envelope envelope(verdict, std::as_bytes(std::span(error)), false);
  peer_at(letter.peer())
      .notices_out.push({.message = envelope.bytes(), .owner = envelope.memory()});
  alert_monitor();
}

void TaggedTransfers::receive(const c10::intrusive_ptr<Work>& work, int rank, int tag) {
  const auto peer = rank == Mesh::any_peer ? std::nullopt : std::optional(rank);
  const auto receive =
      std::make_shared<Transfer>(Transfer{false, rank, tag, work, cargo_of(work->task(), peer)});

  Lock lock(mutex_);
  check_open("recv");
  admit(receive);
  if (const auto incoming = matcher_.post(rank, tag, receive)) {
    ++receive->waiters;  // Its future can have no callbacks yet, so this thread may complete it.
    match(receive, *incoming, lock);
    --receive->waiters;
    return complete(*receive, lock);
  }
  ++unmatched_from(rank);
  if (rank != Mesh::any_peer) {
    receive->queue = &peer_at(rank).notices_in;
    return listen_to(rank);
  }
  for (int each = 0; each < mesh_.size(); ++each) {
    if (each != mesh_.rank()) listen_to(each);
  }
}

/// Posts receives for the peer's next notices, if a receive may want them.
void TaggedTransfers::listen_to(int rank) {
  Peer& peer = peer_at(rank);
  if (peer.unmatched == 0 && unmatched_from_any_ == 0) return;
  const std::size_t ahead = peer.notices_in.channel().receives_ahead();
  if (!peer.envelopes.defined()) {
    peer.envelopes = at::empty({static_cast<std::int64_t>(ahead * envelope_bytes)}, at::kByte);
  }
  while (peer.notices_in.size() < ahead) {
    const std::span envelope =
        bytes_in(peer.envelopes).subspan(peer.posted++ % ahead * envelope_bytes, envelope_bytes);
    envelope.front() = std::byte{};
    const auto then = [=, this](bool succeeded) {
      if (succeeded) sort(rank, envelope);
    };
    peer.notices_in.push({.message = envelope, .then = then});
  }
}

/// Gives a notice that has arrived to the oldest receive that wants it, or keeps it.
void TaggedTransfers::sort(int rank, std::span<std::byte> envelope) {
  const auto incoming = std::make_shared<Incoming>(Incoming{{communicators_, rank, envelope}});
  const int tag = incoming->letter.notice().tag;
  Lock lock(mutex_);
  if (incoming->letter.notice().kind == Notice::Kind::verdict) {
    const std::optional<TransferPtr> send = verdicts_.take_receive(rank, tag);
    if (!send) return verdicts_.keep(rank, tag, incoming->letter.text());
    --unmatched_from(rank);
    lock.unlock();
    return hear(*send, incoming->letter.text());
  }
  const std::optional<TransferPtr> receive = matcher_.take_receive(rank, tag);
  if (receive) --unmatched_from((*receive)->peer);
  if (!incoming->claimed) {
    peer_at(rank).unclaimed.push_back(incoming);
  } else if (!receive) {
    incoming->letter.copy_out();
  }
  receive ? match(*receive, incoming, lock) : matcher_.keep(rank, tag, incoming);
}

/// It may release the lock for a while.
void TaggedTransfers::match(const TransferPtr& receive, const IncomingPtr& incoming, Lock& lock) {
  const Route route = incoming->letter.notice().route;
  receive->peer = incoming->letter.peer();
  receive->work->set_source(receive->peer);
  Peer& peer = peer_at(receive->peer);
  StepQueue& queue = peer.payloads_in;
  receive->queue = &queue;

  const Clock::time_point start = Clock::now();
  const auto deliver = [=, this, &queue](bool succeeded) {
    settle(receive, succeeded, [&] {
      const ScopedTimeout limit = timeout_for(queue);
      std::string error;
      try {
        incoming->letter.deliver(receive->cargo, start);
      } catch (const ArgumentError& refusal) {
        error = refusal.what();
      }
      if (incoming->letter.notice().serial != 0) {
        const Lock held(mutex_);
        answer(*incoming, error);
      }
      if (!error.empty()) detail::reject("recv: ", error);
    });
  };
  if (route == Route::enclosed) {
    lock.unlock();
    deliver(true);
    return lock.lock();
  }

  // Nothing more can refuse such a tensor, so its verdict need not wait for it to arrive.
  if (route == Route::mesh && incoming->letter.matches(receive->cargo)) answer(*incoming, {});
  while (!incoming->claimed) {
    const IncomingPtr next = std::move(peer.unclaimed.front());
    peer.unclaimed.pop_front();
    next->claimed = true;
    if (next != incoming || !next->letter.fits(receive->cargo)) {
      set_aside(next);
    } else if (route == Route::mesh) {
      push_pieces(queue, receive->cargo.parcel.tensors[0]);
    }
  }
  queue.push({.blocks = route == Route::communicator, .then = deliver});
  if (queue.blocks()) delegate(&peer.notices_in);
  alert_monitor();
}

/// Takes a payload into a copy.
void TaggedTransfers::set_aside(const IncomingPtr& incoming) {
  StepQueue& queue = peer_at(incoming->letter.peer()).payloads_in;
  if (incoming->letter.notice().route == Route::mesh) {
    return push_pieces(queue, incoming->letter.make_room());
  }
  queue.push({.blocks = true, .then = [=, this, &queue](bool succeeded) {
                const ScopedTimeout limit = timeout_for(queue);
                if (succeeded) incoming->letter.fetch();
              }});
}

}  // namespace qccl::pytorch
