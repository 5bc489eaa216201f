#include <optional>

#include "c/call.hpp"

using namespace qccl;
using namespace qccl::detail::c;

qccl_status qccl_test(qccl_request* request, bool* done) {
  return guard([&] {
    bool& finished = given(done, "the pointer for the answer") = true;  // As after an error.
    finished = request == nullptr || request->request.test();
  });
}

qccl_status qccl_wait(qccl_request* request) {
  const std::unique_ptr<qccl_request> owner(request);
  return owner ? guard([&] { owner->request.wait(); }) : QCCL_OK;
}

qccl_status qccl_all_reduce(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                            const qccl_tensor* outputs, size_t output_count,
                            const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(all_reduce), comm, options, request, Dense{inputs, input_count},
              Dense{outputs, output_count});
}

qccl_status qccl_reduce(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                        const qccl_tensor* outputs, size_t output_count, int root,
                        const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(reduce), comm, options, request, Dense{inputs, input_count},
              Dense{outputs, output_count}, root);
}

qccl_status qccl_reduce_scatter(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                                const qccl_tensor* outputs, size_t output_count,
                                const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(reduce_scatter), comm, options, request, Dense{inputs, input_count},
              Dense{outputs, output_count});
}

qccl_status qccl_all_gather(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                            const qccl_tensor* outputs, size_t output_count,
                            const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(all_gather), comm, options, request, Dense{inputs, input_count},
              Dense{outputs, output_count});
}

qccl_status qccl_all_to_all(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                            const qccl_tensor* outputs, size_t output_count,
                            const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(all_to_all), comm, options, request, Dense{inputs, input_count},
              Dense{outputs, output_count});
}

qccl_status qccl_broadcast(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count,
                           const qccl_tensor* outputs, size_t output_count, int root,
                           const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(broadcast), comm, options, request, Dense{inputs, input_count},
              Dense{outputs, output_count}, root);
}

qccl_status qccl_send(qccl_comm* comm, const qccl_tensor* inputs, size_t input_count, int peer,
                      const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(send), comm, options, request, Dense{inputs, input_count}, peer);
}

qccl_status qccl_recv(qccl_comm* comm, const qccl_tensor* outputs, size_t output_count, int peer,
                      const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(recv), comm, options, request, Dense{outputs, output_count}, peer);
}

qccl_status qccl_barrier(qccl_comm* comm, qccl_request** request) {
  const auto without_options = [](Communicator& team, Request* started, const Options&) {
    QCCL_METHOD(barrier)(team, started);
  };
  return call(without_options, comm, nullptr, request);
}

qccl_status qccl_comm_split(qccl_comm* comm, int color, int key, qccl_comm** group) {
  return call_for(group, comm, nullptr, [&](Communicator& parent, const Arguments& arguments) {
    // A split has no tensor to reject, but any call that is refused fails the peers' too.
    if (arguments.rejected()) parent.all_reduce(arguments.rejection());
    std::optional<Communicator> made = parent.split(color, key);
    return made ? new qccl_comm{std::move(*made)} : nullptr;
  });
}

qccl_status qccl_weight_sync_update(qccl_weight_sync* sync, qccl_comm* comm,
                                    const qccl_weight* weights, size_t count, int source,
                                    const qccl_gpu* gpu, qccl_sync_report* report) {
  return guard([&] {
    std::string defect;
    with_peers(comm, nullptr, defect, [&](Communicator& team, Arguments& arguments) {
      Weights named;
      arguments.attempt([&] {
        given(sync, "the qccl_weight_sync");
        named = weights_of(weights, count);
      });
      if (arguments.rejected()) WeightSync().update(team, {{"", arguments.rejection()}}, source);
      const auto [sent, mended] = sync->update(team, named, source, on(gpu));
      if (report != nullptr) *report = {sent, mended};
    });
  });
}
