// The extension module qccl._native. python/qccl/_native.pyi documents it.

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/utils/pybind.h>

#include <torch/csrc/distributed/c10d/reducer.hpp>

#include "torch/backend.hpp"
#include "torch/compressor.hpp"
#include "torch/functions.hpp"
#include "torch/interpreter.hpp"
#include "torch/round_trip.hpp"
#include "torch/weights.hpp"

namespace qccl::pytorch {
namespace {

namespace py = pybind11;
using namespace py::literals;
using Unlocked = py::call_guard<py::gil_scoped_release>;

unsigned long main_thread = 0;

std::string format_name(py::handle format) {
  if (py::isinstance<py::str>(format)) return format.cast<std::string>();
  throw py::type_error(detail::concat("the format is ", py::repr(format).cast<std::string>(),
                                      ", but must be the name of one, such as \"int8\""));
}

Format format_of(py::handle format) { return parse_format(format_name(format)); }

std::optional<std::string> why_average_is_exact(const at::Tensor& tensor, py::handle format,
                                                int ranks, std::size_t exact_below) {
  const TensorView view = view_of(tensor);
  const ExactReason why = why_exact(Collective::all_reduce, view.dtype(), Op::avg,
                                    format_of(format), view.bytes(), ranks, exact_below);
  if (why == nullptr) return std::nullopt;
  return why == &ExactCalls::dtype ? "dtype" : "size";
}

void add_errors(py::module_& module) {
  const py::handle failure = py::module_::import("torch.distributed").attr("DistBackendError");
  // PyTorch's own backends raise RuntimeError for bad arguments, and programs catch that.
  py::register_exception<ArgumentError>(
      module, "ArgumentError",
      py::make_tuple(py::handle(PyExc_ValueError), py::handle(PyExc_RuntimeError)));
  py::register_exception<TransportError>(module, "TransportError", failure);
  py::register_exception<TimeoutError>(module, "TimeoutError", failure);
}

py::list stats_of(Backend& backend) {
  py::list counters;
  for (const Counter& counter : backend.group().communicators().stats()) {
    const ExactCalls& why = counter.exact;
    counters.append(py::make_tuple(
        to_string(counter.format), to_string(counter.collective),
        py::dict("calls"_a = counter.calls, "logical_bytes"_a = counter.logical_bytes,
                 "wire_bytes"_a = counter.wire_bytes, "saved_bytes"_a = counter.saved_bytes,
                 "seconds"_a = std::chrono::duration<double>(counter.time).count(),
                 "exact_calls"_a = why.total(), "exact_for_dtype"_a = why.dtype,
                 "exact_for_op"_a = why.op, "exact_for_size"_a = why.size,
                 "exact_for_link"_a = why.link)));
  }
  return counters;
}

void add_work(py::module_& module) {
  using Future = torch::jit::PythonFutureWrapper;
  py::class_<Work, c10d::Work, c10::intrusive_ptr<Work>>(module, "Work")
      .def("in_turn", [](Work& work, const Future& future) {
        return std::make_shared<Future>(work.in_turn(future.fut));
      });
  module.def("share_state", [](Future& to, const Future& from) { to.fut = from.fut; });
}

void add_settings(py::module_& module) {
  py::class_<Settings>(module, "Settings")
      .def(py::init())
      .def_readwrite("staging_bytes", &Settings::staging_bytes)
      .def_readwrite("gpu_staging_bytes", &Settings::gpu_staging_bytes)
      .def_readwrite("chunk_bytes", &Settings::chunk_bytes)
      .def_readwrite("exact_below_bytes", &Settings::exact_below_bytes)
      .def_readwrite("link_speed", &Settings::link_speed)
      .def_readwrite("round_trip", &Settings::round_trip)
      .def_readwrite("host_id", &Settings::host_name)
      .def_readwrite("shared_memory", &Settings::shared_memory)
      .def_readwrite("lossless", &Settings::lossless);
}

void add_quantized(py::module_& module) {
  using Optional = std::optional<at::Tensor>;
  using Sizes = std::vector<std::int64_t>;
  py::class_<Codes>(module, "Codes")
      .def(py::init<at::Tensor, Optional, Optional, std::optional<int>, std::int64_t, std::string,
                    Sizes, Optional, std::optional<at::ScalarType>>())
      .def("fields", [](const Codes& c) {
        const py::object block =
            c.block_shape.empty() ? py::cast(c.block) : py::cast(c.block_shape);
        return py::make_tuple(c.data, c.scale, c.zero_point, c.axis, block, c.tensor_scale,
                              c.packed);
      });
  module.def(
      "quantize",
      [](const at::Tensor& values, std::string_view name, std::optional<int> axis,
         std::int64_t block, const Sizes& block_shape, bool symmetric, float tensor_scale) {
        Scheme scheme = scheme_named(name);
        if (axis || block != 0 || !block_shape.empty()) {
          scheme.axis = axis;
          scheme.block = block;
          scheme.block_shape = std::span(block_shape);
        }
        scheme.symmetric = symmetric;
        scheme.given_tensor_scale = tensor_scale;
        return quantize_tensor(values, scheme);
      },
      Unlocked());
  module.def("dequantize", dequantize_tensor, Unlocked());
  module.def("pack", pack_tensors, Unlocked());
  module.def("unpack", unpack_tensors, Unlocked());
}

void add_backend(py::module_& module) {
  py::class_<GroupLabel>(module, "GroupLabel")
      .def(py::init<std::string, std::string, std::vector<std::uint64_t>>());
  module.attr("feeds_flight_recorder") = FlightLog::supported;

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](c10::intrusive_ptr<c10d::Backend> inner, Backend::Split split,
                       decltype(GpuRoute::make_stock) make_stock, c10::Device stock_device,
                       Backend::Milliseconds timeout, std::string format, const Settings& settings,
                       GroupLabel label) {
        const GpuRoute route{std::move(make_stock), stock_device.type()};
        std::shared_ptr<Group> group;
        without_gil([&] {
          group =
              std::make_shared<Group>(std::move(inner), route, settings, timeout, std::move(label));
        });
        return c10::make_intrusive<Backend>(std::move(group), std::move(split), std::move(format));
      }))
      .def("with_format",
           [](const Backend& backend, py::handle format) {
             return backend.with_format(format_name(format));
           })
      .def("refuse", &Backend::refuse, Unlocked())
      .def("all_gather_codes", &Backend::all_gather_codes, Unlocked())
      .def("broadcast_codes", &Backend::broadcast_codes, Unlocked())
      .def("all_reduce_codes", &Backend::all_reduce_codes, Unlocked())
      .def("broadcast_dequantized", &Backend::broadcast_dequantized, Unlocked())
      .def("await_earlier_calls", &Backend::await_earlier_calls, Unlocked())
      .def("reduce_scatter_codes", &Backend::reduce_scatter_codes, Unlocked())
      .def("all_to_all_codes", &Backend::all_to_all_codes, Unlocked())
      .def("dispatch", &Backend::dispatch, Unlocked())
      .def("broadcast_keeping_source", &Backend::broadcast_keeping_source, Unlocked())
      .def("all_gather_items", &Backend::all_gather_items, Unlocked())
      .def("broadcast_items", &Backend::broadcast_items, Unlocked())
      .def("send_items", &Backend::send_items, Unlocked())
      .def("recv_items", &Backend::recv_items, Unlocked())
      .def_property_readonly(
          "exact_below_bytes",
          [](Backend& backend) { return backend.group().communicators().exact_below_bytes(); })
      .def("stats", stats_of)
      .def("reset_stats", [](Backend& backend) { backend.group().communicators().reset_stats(); })
      .def("abandon", [](Backend& backend, bool awaits_checks) {
        backend.group().close(Group::brief, awaits_checks);
      });
}

void add_compressor(py::module_& module) {
  py::class_<Compressor::Step>(module, "Step").def(py::init<double, double, bool, bool>());
  py::class_<Compressor, std::shared_ptr<Compressor>>(module, "Compressor")
      .def(py::init([](c10d::Reducer& reducer, c10::intrusive_ptr<Backend> backend,
                       std::function<Compressor::Step()> begin_step) {
        auto compressor = std::make_shared<Compressor>(std::move(backend), std::move(begin_step));
        reducer.register_comm_hook(hook_for(compressor));
        return compressor;
      }))
      .def("configure", &Compressor::configure)
      .def("move_to", &Compressor::move_to)
      .def("residual", &Compressor::residual)
      .def("load", &Compressor::load)
      .def("take_samples", &Compressor::take_samples, Unlocked())
      .def_property_readonly("has_residuals", &Compressor::has_residuals)
      .def_property_readonly("loss_scale", &Compressor::loss_scale);

  py::class_<Bucket::Member>(module, "Member")
      .def(py::init<std::vector<std::int64_t>, std::optional<std::string>, int>());
  py::class_<Bucket, std::shared_ptr<Bucket>>(module, "Bucket")
      .def(py::init<std::vector<Bucket::Member>>());
  for (const Collective collective :
       {Collective::all_reduce, Collective::reduce_scatter, Collective::all_gather}) {
    const auto submit = [=](Backend& backend, at::Tensor output, TensorList inputs,
                            c10d::ReduceOp op, std::string format, bool async,
                            std::shared_ptr<Bucket> bucket, std::optional<at::Tensor> residual) {
      const ExtendedCall call{collective, output, inputs, op, bucket, residual};
      return WorkPtr(backend.group().submit(call.task(async), call.terms(), std::move(format),
                                            [=](Call& turn, const Task&) { call.run(turn); }));
    };
    module.def(std::string(to_string(collective)).c_str(), submit, Unlocked());
  }
  module.def("is_matrix",
             [](const std::vector<std::int64_t>& shape) { return Equalizer::is_matrix(shape); });
  module.def("round_trip_gradients", round_trip_gradients, Unlocked());
}

void add_weights(py::module_& module) {
  module.def("encode_delta", delta_between, Unlocked());
  module.def("apply_delta", apply_delta_to, Unlocked());
  py::class_<WeightSync, std::shared_ptr<WeightSync>>(module, "WeightSync")
      .def(py::init<>())
      .def("update", update_weights, Unlocked());
}

}  // namespace

bool on_main_thread() { return PyThread_get_thread_ident() == main_thread; }

bool cuda_is_in_use() {
  const py::gil_scoped_acquire lock;
  return py::module_::import("torch.cuda").attr("is_initialized")().cast<bool>();
}

std::exception_ptr run_signal_handlers() {
  if (!on_main_thread() || Py_IsInitialized() == 0) return nullptr;
  const py::gil_scoped_acquire lock;
  return PyErr_CheckSignals() == 0 ? nullptr : std::make_exception_ptr(py::error_already_set());
}

void without_gil(const std::function<void()>& action) {
  std::optional<py::gil_scoped_release> unlocked;
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) unlocked.emplace();
  action();
}

PYBIND11_MODULE(_native, module) {
  main_thread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  add_errors(module);
  add_work(module);
  add_settings(module);
  add_quantized(module);
  add_backend(module);
  add_compressor(module);
  add_weights(module);

  module.attr("exact_below_bytes") = exact_below_bytes;
  module.def("canonical_format", [](py::handle format) { return to_string(format_of(format)); });
  module.def("code_bits", [](py::handle format) { return code_bits(format_of(format)); });
  module.def("formats", [] {
    std::vector<std::string> names;
    for (const Format format : formats()) names.push_back(to_string(format));
    return names;
  });
  module.def("error_bound", [](py::handle format) { return error_bound(format_of(format)); });
  module.def("why_exact", why_average_is_exact);
  module.def("round_trip", round_trip, Unlocked());
}

}  // namespace qccl::pytorch
