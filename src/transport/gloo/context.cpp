#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <net/if.h>

#include "qccl/gloo.hpp"
#include "transport/common.hpp"
#include "transport/gloo/sigpipe.hpp"

namespace qccl {
namespace {

using gloo::rendezvous::Store;

/// Applies one timeout to every read. Gloo gives some of them a fixed 30 s.
class TimedStore final : public Store {
 public:
  TimedStore(std::shared_ptr<Store> store, std::chrono::milliseconds timeout)
      : store_(std::move(store)), timeout_(timeout) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    store_->set(key, data);
  }

  std::vector<char> get(const std::string& key) override {
    wait({key});
    return store_->get(key);
  }

  using Store::wait;
  void wait(const std::vector<std::string>& keys) override { store_->wait(keys, timeout_); }

 private:
  std::shared_ptr<Store> store_;
  std::chrono::milliseconds timeout_;
};

/// Gloo took the store by reference until 2025, and by shared pointer since.
void connect(auto& context, const std::shared_ptr<Store>& store,
             std::shared_ptr<gloo::transport::Device> device) {
  if constexpr (requires { context.connectFullMesh(store, device); }) {
    context.connectFullMesh(store, device);
  } else {
    context.connectFullMesh(*store, device);
  }
}

}  // namespace

std::shared_ptr<gloo::Context> gloo_context(const std::shared_ptr<Store>& store, int rank, int size,
                                            const GlooOptions& options) {
  using detail::reject;
  if (!store) reject("gloo_context: the store is null");
  if (size < 1) reject("gloo_context: size is ", size, ", expected at least 1");
  if (rank < 0 || rank >= size)
    reject("gloo_context: rank is ", rank, ", expected 0 to ", size - 1);
  if (options.timeout.count() <= 0) {
    reject("gloo_context: timeout is ", options.timeout.count(), " ms, expected more than 0");
  }
  gloo::transport::tcp::attr address;
  if (options.interface.empty()) {
    address.hostname = "127.0.0.1";
  } else if (if_nametoindex(options.interface.c_str()) != 0) {
    address.iface = options.interface;
  } else {
    reject("gloo_context: this host has no network interface '", options.interface, "'");
  }

  // Gloo multiplies the timeout and adds it to clocks, which milliseconds::max() would overflow.
  const auto timeout = std::min<std::chrono::milliseconds>(options.timeout, std::chrono::days(365));
  try {
    const detail::SigpipeGuard guard;
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
    // For a peer that is in the store but never connects, Gloo waits five times its timeout.
    context->setTimeout(std::max(timeout / 5, std::chrono::milliseconds(1)));
    connect(*context, std::make_shared<TimedStore>(store, timeout),
            gloo::transport::tcp::CreateDevice(address));
    context->setTimeout(timeout);
    return context;
  } catch (const std::exception& error) {
    detail::fail_transport(
        "gloo_context: rank ", rank, " of ", size,
        " could not connect (do all ranks share one unused store?): ", error.what());
  }
}

std::unique_ptr<Transport> gloo_transport(const std::shared_ptr<Store>& store, int rank, int size,
                                          const GlooOptions& options) {
  return gloo_transport(gloo_context(store, rank, size, options));
}

}  // namespace qccl
