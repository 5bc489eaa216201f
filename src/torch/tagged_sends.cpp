// The part of TaggedTransfers that chooses how a send travels, and sees it to its end.

#include <climits>

#include "support/text.hpp"
#include "torch/encoded.hpp"
#include "torch/parcel_calls.hpp"
#include "torch/tagged_transfers.hpp"

namespace qccl::pytorch {
namespace {

using Route = Notice::Route;

/// After enclosing this much for a peer, a sender waits for a receive, so copies cannot pile up.
constexpr std::size_t most_unreceived = std::size_t{16} << 20;
constexpr std::size_t bytes_a_letter = 512;

/// From this delay on, a communicator's staging memory for one peer may not fill the link.
constexpr std::chrono::milliseconds long_round_trip{1};

}  // namespace

/// Gives the notice its route, and makes its kind `encoded` where the tensor is to be.
void TaggedTransfers::choose_route(Notice& notice, const Cargo& cargo, int rank, bool lossy) {
  notice.route = notice.kind == Notice::Kind::announcement ? Route::enclosed : Route::communicator;
  if (notice.kind != Notice::Kind::tensor || notice.is_parcel()) return;
  if (!lossy && !is_plain_bytes(cargo.parcel.tensors[0])) return;

  if (lossy) notice.kind = Notice::Kind::encoded;
  const std::size_t bytes = notice.bytes();
  const bool direct =
      lossy ? host_.round_trip() >= long_round_trip : bytes > 0 && !host_.compresses(rank, bytes);
  const Lock lock(mutex_);
  if (bytes <= Notice::most_enclosed &&
      (peer_at(rank).unreceived += bytes_a_letter + bytes) <= most_unreceived) {
    notice.route = Route::enclosed;
  } else if (direct && !host_.shares_memory(rank)) {
    notice.route = Route::mesh;
  } else {
    notice.kind = Notice::Kind::tensor;
  }
}

void TaggedTransfers::send(const c10::intrusive_ptr<Work>& work, int rank, int tag) {
  const auto send =
      std::make_shared<Transfer>(Transfer{true, rank, tag, work, cargo_of(work->task(), rank)});
  const Cargo& cargo = send->cargo;
  const Format format = cargo.format;
  Notice notice = cargo.notice(tag);
  std::shared_ptr<Shipment> shipment;
  ExactReason why_exact = nullptr;
  if (notice.is_parcel()) {
    shipment = detail::in_call("send", [&] {
      return std::make_shared<Shipment>(cargo.parcel, format, communicators_.exact_below_bytes());
    });
  } else {
    why_exact = why_transfer_is_exact(communicators_, cargo.parcel.tensors[0], format, rank);
  }
  const bool named = format.encoding != Encoding::exact;
  choose_route(notice, cargo, rank, named && why_exact == nullptr);
  const Route route = notice.route;
  // What travels, unless the communicator is to make that.
  at::Tensor payload;
  if (route != Route::communicator) payload = cargo.parcel.tensors[0];
  if (notice.kind == Notice::Kind::encoded) payload = encode_tensor(payload, format);

  const Lock lock(mutex_);
  check_open("send");
  if (named || notice.kind == Notice::Kind::labelled) notice.serial = 1 + serials_++ % INT_MAX;
  const std::span enclosed = route == Route::enclosed ? bytes_in(payload) : std::span<std::byte>();
  const Envelope envelope(notice, enclosed, host_.compresses(rank, enclosed.size()));
  Peer& peer = peer_at(rank);
  admit(send);
  send->queue = &peer.notices_out;

  const std::size_t wire_bytes =
      envelope.bytes().size() + (route == Route::mesh ? payload.nbytes() : 0);
  const auto saved_bytes = static_cast<std::int64_t>(envelope.saved_bytes());
  const Clock::time_point start = Clock::now();
  const auto last_step = [=, this, &peer] {
    const TensorList& tensors = send->cargo.parcel.tensors;
    if (route == Route::communicator) {
      const ScopedTimeout limit = timeout_for(peer.payloads_out);
      shipment ? send_parcel(host_, *shipment, rank, format)
               : host_.send(Tensors(view_of(tensors[0])), rank, {.format = format});
    } else if (notice.kind != Notice::Kind::announcement) {
      communicators_.count(Collective::send, tensors[0].nbytes(), wire_bytes, format, why_exact,
                           saved_bytes, Clock::now() - start);
    }
    if (route == Route::enclosed) return;
    const Lock held(mutex_);
    peer.unreceived = 0;
  };
  const auto conclude = [=, this](bool succeeded) {
    if (!succeeded || notice.serial == 0) return settle(send, succeeded, last_step);
    await_verdict(send, notice.serial, attempt(last_step));
  };
  if (route == Route::enclosed) {
    return peer.notices_out.push(
        {.message = envelope.bytes(), .owner = envelope.memory(), .then = conclude});
  }

  const auto announced = [this, send, &peer](bool) {
    const Lock held(mutex_);
    send->queue = &peer.payloads_out;
  };
  peer.notices_out.push(
      {.message = envelope.bytes(), .owner = envelope.memory(), .then = announced});
  if (route == Route::mesh) push_pieces(peer.payloads_out, payload);
  peer.payloads_out.push({.blocks = route == Route::communicator, .then = conclude});
  if (peer.payloads_out.blocks()) delegate(&peer.notices_out);
}

/// For a send whose last step has ended with `error`, if any. Call it without the lock.
void TaggedTransfers::await_verdict(const TransferPtr& send, int serial, std::exception_ptr error) {
  Lock lock(mutex_);
  if (!send->error) send->error = std::move(error);
  if (!failure_.empty()) {
    lock.unlock();
    return settle(send, false, {});
  }
  if (const auto verdict = verdicts_.post(send->peer, serial, send)) {
    lock.unlock();
    return hear(send, *verdict);
  }
  Peer& peer = peer_at(send->peer);
  ++peer.unmatched;
  send->queue = &peer.notices_in;
  listen_to(send->peer);
  alert_monitor();
}

void TaggedTransfers::hear(const TransferPtr& send, const std::string& verdict) {
  settle(send, true, [&] {
    if (!verdict.empty()) detail::reject("send: ", verdict);
  });
}

}  // namespace qccl::pytorch
