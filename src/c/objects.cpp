// The C API's errors, and the objects that its calls use.

#include <algorithm>
#include <array>
#include <chrono>
#include <sstream>

#include "c/convert.hpp"
#include "c/handles.hpp"

using namespace qccl;
using namespace qccl::detail::c;

namespace {

/// Not a string, since reporting an error must not need memory.
thread_local std::array<char, 2048> last_error{};

void copy_text(std::string_view text, std::span<char> to) {
  const std::size_t length = std::min(text.size(), to.size() - 1);
  std::char_traits<char>::move(to.data(), text.data(), length);
  to[length] = '\0';
}

/// Refuses nothing, so that a bad value is found where all ranks hear of it.
Config config_of(const qccl_config* settings) {
  Config config;
  if (settings == nullptr) return config;
  const auto set = []<class Field>(Field& field, auto value) {
    if (value != 0) field = Field(value);
  };
  set(config.timeout, settings->timeout_ms);
  set(config.staging_bytes, settings->staging_bytes);
  set(config.gpu_staging_bytes, settings->gpu_staging_bytes);
  set(config.chunk_bytes, settings->chunk_bytes);
  set(config.exact_below_bytes, settings->exact_below_bytes);
  set(config.link_speed, settings->link_speed);
  set(config.round_trip, settings->round_trip_us);
  if (settings->host != nullptr) config.host = settings->host;
  config.shared_memory = !settings->no_shared_memory;
  config.deferred = settings->deferred;
  if (settings->lossless != QCCL_LOSSLESS_AUTO) {
    config.lossless = settings->lossless == QCCL_LOSSLESS_ALWAYS;
  }
  config.on_gpu_failure = settings->on_gpu_failure;
  return config;
}

qccl_counter counter_of(const Counter& counter) {
  const ExactCalls& why = counter.exact;
  qccl_counter result{.calls = counter.calls,
                      .logical_bytes = counter.logical_bytes,
                      .wire_bytes = counter.wire_bytes,
                      .saved_bytes = counter.saved_bytes,
                      .nanoseconds = counter.time.count(),
                      .exact = {why.dtype, why.op, why.size, why.link}};
  copy_text(to_string(counter.collective), result.collective);
  copy_text(to_string(counter.format), result.format);
  return result;
}

}  // namespace

const char* qccl_last_error() { return last_error.data(); }

qccl_status qccl_set_error(qccl_status status, const char* message) {
  copy_text(message != nullptr ? message : "", last_error);
  return status;
}

qccl_status qccl_local_transports(int ranks, qccl_transport** transports) {
  return guard([&] {
    given(transports, "the array for the transports");
    for (auto& made : local_transports(ranks)) *transports++ = new qccl_transport{std::move(made)};
  });
}

qccl_status qccl_shm_transport(qccl_transport* bootstrap, const qccl_config* config,
                               qccl_transport** transport) {
  return create(transport, [&] { return shm_transport(take(bootstrap), config_of(config)); });
}

qccl_status qccl_comm_create(qccl_transport* transport, const qccl_config* config,
                             qccl_comm** comm) {
  return create(comm, [&] { return Communicator(take(transport), config_of(config)); });
}

int qccl_comm_rank(const qccl_comm* comm) { return comm != nullptr ? comm->rank() : -1; }
int qccl_comm_size(const qccl_comm* comm) { return comm != nullptr ? comm->size() : -1; }

int64_t qccl_comm_round_trip_us(const qccl_comm* comm) {
  return comm != nullptr ? comm->round_trip().count() : -1;
}

qccl_status qccl_comm_synchronize(qccl_comm* comm) {
  return guard([&] { communicator(comm).synchronize(); });
}

qccl_status qccl_comm_check(const qccl_comm* comm) {
  return guard([&] { communicator(comm).check(); });
}

void qccl_comm_abort(qccl_comm* comm, const char* reason) {
  if (comm != nullptr) reason != nullptr ? comm->abort(reason) : comm->abort();
}

qccl_status qccl_comm_stats(const qccl_comm* comm, qccl_counter* counters, size_t capacity,
                            size_t* count) {
  return guard([&] {
    const std::span room = array_of(counters, capacity, "the array for the counters");
    const std::vector<Counter> all = communicator(comm).stats();
    given(count, "the pointer for the count") = all.size();
    std::transform(all.data(), all.data() + std::min(all.size(), capacity), room.begin(),
                   counter_of);
  });
}

qccl_status qccl_comm_reset_stats(qccl_comm* comm) {
  return guard([&] { communicator(comm).reset_stats(); });
}

qccl_status qccl_feedback_create(float* residual, size_t count, qccl_feedback** feedback) {
  return create(feedback, [&] { return ErrorFeedback(array_of(residual, count, "the residual")); });
}

qccl_status qccl_feedback_values(const qccl_feedback* feedback, void** values, size_t* bytes) {
  return hand_over(values, bytes, [&] { return given(feedback, "the error feedback").values(); });
}

qccl_status qccl_feedback_save(const qccl_feedback* feedback, void** saved, size_t* bytes) {
  return hand_over(saved, bytes, [&] {
    std::ostringstream out;
    given(feedback, "the error feedback").save(out);
    return std::move(out).str();
  });
}

qccl_status qccl_feedback_load(const void* saved, size_t bytes, qccl_feedback** feedback) {
  return create(feedback, [&] {
    const std::span text = array_of(static_cast<const char*>(saved), bytes, "the saved form");
    std::istringstream in(std::string(text.begin(), text.end()));
    return ErrorFeedback::load(in);
  });
}

qccl_status qccl_equalizer_create(const qccl_equalizer_tensor* tensors, size_t count,
                                  qccl_equalizer** equalizer) {
  return create(equalizer, [&] {
    std::vector<Equalizer::Tensor> entries;
    for (const auto& [format, axis] : array_of(tensors, count, "the array of tensors")) {
      entries.push_back({.axis = axis});
      if (format != nullptr) entries.back().format = parse_format(format);
    }
    return Equalizer(std::move(entries));
  });
}

qccl_status qccl_weight_sync_create(qccl_weight_sync** sync) {
  return create(sync, [] { return WeightSync(); });
}

void qccl_transport_destroy(qccl_transport* transport) { delete transport; }
void qccl_comm_destroy(qccl_comm* comm) { delete comm; }
void qccl_feedback_destroy(qccl_feedback* feedback) { delete feedback; }
void qccl_equalizer_destroy(qccl_equalizer* equalizer) { delete equalizer; }
void qccl_weight_sync_destroy(qccl_weight_sync* sync) { delete sync; }
void qccl_gpu_destroy(qccl_gpu* gpu) { delete gpu; }
void qccl_list_destroy(qccl_list* list) { delete static_cast<List*>(list); }
