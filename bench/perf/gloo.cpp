// Gloo's TCP transport, and its collectives as the baseline.

#include "qccl/gloo.hpp"

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/alltoall.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/math.h>
#include <gloo/reduce.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <cstdlib>

#include "contenders.hpp"
#include "crew.hpp"

namespace qccl::perf {
namespace {

using ContextPtr = std::shared_ptr<gloo::Context>;
using DevicePtr = std::shared_ptr<gloo::transport::Device>;

// Gloo has only blocking calls. They overlap on threads, each with its own tag, as in PyTorch.
constexpr int max_threads = 32;

// Connects through the world, so that it needs no store and no shared file system.
class Mesh final : public gloo::Context {
 public:
  Mesh(World& world, const DevicePtr& device, std::chrono::milliseconds timeout)
      : Context(world.rank(), world.size()) {
    setTimeout(timeout);
    device_ = device;
    transportContext_ = device->createContext(rank, size);
    transportContext_->setTimeout(timeout);

    std::vector<std::string> addresses;
    for (int peer = 0; peer < size; ++peer) {
      std::vector<char> mine;
      if (peer != rank) mine = transportContext_->createPair(peer)->address().bytes();
      std::vector<std::string> for_peer = world.exchange({mine.data(), mine.size()});
      if (peer == rank) addresses = std::move(for_peer);
    }
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) getPair(peer)->connect({addresses[peer].begin(), addresses[peer].end()});
    }
  }
};

template <class T>
auto reduction(Op op) -> void (*)(void*, const void*, const void*, std::size_t) {
  switch (op) {
    case Op::min:
      return gloo::min<T>;
    case Op::max:
      return gloo::max<T>;
    case Op::product:
      return gloo::product<T>;
    default:
      return gloo::sum<T>;
  }
}

void send_receive(gloo::Context& context, const PlainCall& call, std::uint32_t tag) {
  const std::size_t bytes = bytes_of(call.dtype, call.count);
  const auto outgoing = context.createUnboundBuffer(call.input, bytes);
  const auto incoming = context.createUnboundBuffer(call.output, bytes);
  incoming->recv((context.rank + context.size - 1) % context.size, tag);
  outgoing->send((context.rank + 1) % context.size, tag);
  incoming->waitRecv();
  outgoing->waitSend();
}

template <class T>
void run_plain(const ContextPtr& context, const PlainCall& call, std::uint32_t tag) {
  T* const input = static_cast<T*>(call.input);
  T* const output = static_cast<T*>(call.output);
  const std::size_t all = call.count * context->size;
  const auto with_buffers = [&]<class Options>(Options options, std::size_t in, std::size_t out) {
    options.setInput(input, in);
    options.setOutput(output, out);
    options.setTag(tag);
    return options;
  };
  // Several of Gloo's collectives refuse an empty buffer.
  switch (call.count == 0 ? Collective::barrier : call.collective) {
    case Collective::all_reduce: {
      auto options = with_buffers(gloo::AllreduceOptions(context), call.count, call.count);
      options.setReduceFunction(reduction<T>(call.op));
      return gloo::allreduce(options);
    }
    case Collective::reduce: {
      auto options = with_buffers(gloo::ReduceOptions(context), call.count, call.count);
      options.setReduceFunction(reduction<T>(call.op));
      options.setRoot(call.root);
      return gloo::reduce(options);
    }
    case Collective::all_gather: {
      auto options = with_buffers(gloo::AllgatherOptions(context), call.count, all);
      return gloo::allgather(options);
    }
    // Gloo has no such function for reduce_scatter, which moves the same bytes.
    case Collective::reduce_scatter:
    case Collective::all_to_all: {
      auto options = with_buffers(gloo::AlltoallOptions(context), all, all);
      return gloo::alltoall(options);
    }
    case Collective::broadcast: {
      gloo::BroadcastOptions options(context);
      options.setOutput(context->rank == call.root ? input : output, call.count);
      options.setRoot(call.root);
      options.setTag(tag);
      return gloo::broadcast(options);
    }
    case Collective::send:
      return send_receive(*context, call, tag);
    default: {
      gloo::BarrierOptions options(context);
      options.setTag(tag);
      return gloo::barrier(options);
    }
  }
}

Contenders connect(World& world, const Settings& settings) {
  DevicePtr device;
  world.together([&] {
    const char* const named = std::getenv("GLOO_SOCKET_IFNAME");
    gloo::transport::tcp::attr where;
    where.iface = named != nullptr && *named != '\0' ? named : "lo";
    device = gloo::transport::tcp::CreateDevice(where);
  });
  const ContextPtr ours = std::make_shared<Mesh>(world, device, settings.config.timeout);
  const ContextPtr plain = std::make_shared<Mesh>(world, device, settings.config.timeout);
  const auto crew = std::make_shared<Crew>(std::min(settings.calls_at_once(), max_threads));
  return {gloo_transport(ours), "Gloo", [plain, crew](std::span<const PlainCall> calls) {
            const auto run = [&](std::size_t i) {
              with_plain_type(calls[i].dtype,
                              [&]<class T>(T) { run_plain<T>(plain, calls[i], i); });
            };
            calls.size() == 1 ? run(0) : crew->run(calls.size(), run);
          }};
}

}  // namespace

const Connect connect_gloo = connect;

}  // namespace qccl::perf
