#include "c/call.hpp"

using namespace qccl;
using namespace qccl::detail::c;

qccl_status qccl_all_reduce_quantized(qccl_comm* comm, const qccl_quantized* input,
                                      const qccl_quantized* output, const qccl_options* options,
                                      qccl_request** request) {
  return call(QCCL_METHOD(all_reduce), comm, options, request, input, output);
}

qccl_status qccl_all_gather_quantized(qccl_comm* comm, const qccl_quantized* inputs,
                                      size_t input_count, const qccl_quantized* outputs,
                                      size_t output_count, const qccl_options* options,
                                      qccl_request** request) {
  return call(QCCL_METHOD(all_gather), comm, options, request, Quantized{inputs, input_count},
              Quantized{outputs, output_count});
}

qccl_status qccl_all_to_all_quantized(qccl_comm* comm, const qccl_quantized* inputs,
                                      size_t input_count, const qccl_quantized* outputs,
                                      size_t output_count, const qccl_options* options,
                                      qccl_request** request) {
  return call(QCCL_METHOD(all_to_all), comm, options, request, Quantized{inputs, input_count},
              Quantized{outputs, output_count});
}

qccl_status qccl_broadcast_quantized(qccl_comm* comm, const qccl_quantized* data, size_t count,
                                     int root, const qccl_options* options,
                                     qccl_request** request) {
  return call(QCCL_METHOD(broadcast), comm, options, request, Quantized{data, count}, root);
}

qccl_status qccl_send_quantized(qccl_comm* comm, const qccl_quantized* inputs, size_t input_count,
                                int peer, const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(send), comm, options, request, Quantized{inputs, input_count}, peer);
}

qccl_status qccl_recv_quantized(qccl_comm* comm, const qccl_quantized* outputs, size_t output_count,
                                int peer, const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(recv), comm, options, request, Quantized{outputs, output_count}, peer);
}

qccl_status qccl_all_reduce_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                        const qccl_tensor* outputs, size_t output_count,
                                        const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(all_reduce), comm, options, request, input, Dense{outputs, output_count});
}

qccl_status qccl_reduce_scatter_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                            const qccl_tensor* outputs, size_t output_count,
                                            const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(reduce_scatter), comm, options, request, input,
              Dense{outputs, output_count});
}

qccl_status qccl_all_gather_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                        const qccl_tensor* outputs, size_t output_count,
                                        const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(all_gather), comm, options, request, input, Dense{outputs, output_count});
}

qccl_status qccl_all_to_all_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                        const qccl_tensor* outputs, size_t output_count,
                                        const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(all_to_all), comm, options, request, input, Dense{outputs, output_count});
}

qccl_status qccl_broadcast_dequantized(qccl_comm* comm, const qccl_quantized* input,
                                       const qccl_tensor* outputs, size_t output_count, int root,
                                       const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(broadcast), comm, options, request, input, Dense{outputs, output_count},
              root);
}

qccl_status qccl_recv_dequantized(qccl_comm* comm, const qccl_tensor* outputs, size_t output_count,
                                  int peer, const qccl_options* options, qccl_request** request) {
  return call(QCCL_METHOD(recv_dequantized), comm, options, request, Dense{outputs, output_count},
              peer);
}

qccl_status qccl_all_gather_new(qccl_comm* comm, const qccl_quantized* input,
                                const qccl_options* options, qccl_list** outputs) {
  return call_for(outputs, comm, options, [&](Communicator& team, const Arguments& convert) {
    return new List(team.all_gather(convert(input), convert.options));
  });
}

qccl_status qccl_recv_new(qccl_comm* comm, int peer, qccl_device device,
                          const qccl_options* options, qccl_list** outputs) {
  return call_for(outputs, comm, options, [&](Communicator& team, Arguments& arguments) {
    const qccl_tensor none{.device = device};
    arguments.attempt([&] { check_readable(view_of(&none), "it"); });
    // This receive has no tensor to reject, so one that has takes its place.
    if (arguments.rejected()) team.recv(arguments.rejection(), peer);
    return new List(team.recv_quantized(peer, arguments.options, static_cast<Device>(device)));
  });
}

qccl_status qccl_dispatch(qccl_comm* comm, const qccl_quantized* inputs, size_t input_count,
                          qccl_dtype dequantize, const qccl_options* options, qccl_list** outputs) {
  return call_for(outputs, comm, options, [&](Communicator& team, const Arguments& convert) {
    Arrival arrival;
    if (dequantize != 0) arrival.dequantize = to_enum<DType>(dequantize);
    auto [tensors, rows] =
        team.dispatch(convert(Quantized{inputs, input_count}), convert.options, arrival);
    return new List(std::move(tensors), std::move(rows));
  });
}
