// The CUDA codec, as the CPU codec's operations on a simulated stream.

#include "cuda/codec/codec.hpp"

#include "cuda/codec/runtime.hpp"
#include "format/layout.hpp"
#include "simulator/machine.hpp"

namespace qccl::simulator {
namespace {

using namespace detail;

/// Collects what a kernel touches, and turns its pointers into ones that the CPU codec can use.
class Kernel {
 public:
  template <class T>
  T* use(T* data, std::size_t bytes, bool writes) {
    if (data != nullptr) spans_.push_back({data, bytes, writes});
    return backing(data);
  }

  std::vector<const std::byte*> read(std::span<const std::byte* const> given, std::size_t bytes) {
    std::vector<const std::byte*> terms(given.begin(), given.end());
    for (const std::byte*& term : terms) term = use(term, bytes, false);
    return terms;
  }

  Codes use_parameters(Codes codes, bool writes) {
    const std::size_t groups = codes.grouping.groups();
    codes.tensor_scale = use(codes.tensor_scale, sizeof(float), false);
    codes.scale = use(codes.scale, bytes_of(codes.scale_dtype, groups), writes);
    codes.zero_point = use(codes.zero_point, bytes_of(codes.zero_point_dtype, groups), writes);
    return codes;
  }

  Codes use(Codes codes, std::size_t count, bool writes) {
    codes.data = use(codes.data, bytes_of(codes.dtype, count), writes);
    return use_parameters(codes, false);
  }

  Strided use(Strided view, bool writes) {
    std::int64_t below = 0, above = 0;
    for (int d = 0; d < view.dims; ++d) {
      (view.strides[d] < 0 ? below : above) += (view.shape[d] - 1) * view.strides[d];
    }
    spans_.push_back({view.data + below, above - below + view.run, writes, true});
    view.data = backing(view.data);
    return view;
  }

  Arrangement use(Arrangement all, bool observes, bool updates) {
    all.tensors = use(all.tensors, all.tensor_count * sizeof(ArrangedTensor), false);
    const std::size_t bytes = all.scales.count * sizeof(float);
    all.scales.peaks = use(all.scales.peaks, bytes, observes);
    all.scales.latest = use(all.scales.latest, bytes, false);
    all.scales.reported = use(all.scales.reported, bytes / 2, updates);
    for (float** array : {&all.scales.previous, &all.scales.scales, &all.scales.gains})
      *array = use(*array, bytes, updates);
    return all;
  }

  /// A job covers either a whole list, or one shard's worth of it, whose padding is not known here.
  Rearrangement use(Rearrangement job, bool restores) {
    const std::size_t whole = job.arrangement.part_count * job.parts;
    const std::size_t values = job.origin == 0 && job.count >= whole ? whole : 1;
    job.list = use(job.list, bytes_of(job.dtype, values), restores);
    job.arranged = use(job.arranged, job.count * sizeof(float), !restores);
    job.arrangement = use(job.arrangement, job.observes, false);
    return job;
  }

  void launch(const char* name, Launch how, const std::function<void(Codec&)>& run) {
    const std::lock_guard lock(machine().mutex);
    enqueue(static_cast<cudaStream_t>(how.stream),
            kernel(name, std::move(spans_), [run] { run(*cpu_codec()); }));
  }

 private:
  std::vector<Span> spans_;
};

class SimulatedCodec final : public Codec {
 public:
  explicit SimulatedCodec(int device) : device_(device) {}

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    const DeviceScope scope(device_);
    void* memory = nullptr;
    check_cuda(cudaMalloc(&memory, bytes), "allocating");
    return {static_cast<std::byte*>(memory), cudaFree};
  }

  std::shared_ptr<std::byte> borrow(std::size_t bytes, Stream stream) override {
    void* memory = nullptr;
    check_cuda(cudaMallocAsync(&memory, bytes, on({stream})), "allocating");
    return {static_cast<std::byte*>(memory),
            [stream](void* owned) { cudaFreeAsync(owned, on({stream})); }};
  }

  void synchronize(Stream stream) override {
    check_cuda(cudaStreamSynchronize(on({stream})), "waiting");
  }

  void copy(const std::byte* from, std::byte* to, std::size_t bytes, Launch how) override {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, on(how)), "copying");
  }

  void zero(std::byte* to, std::size_t bytes, Launch how) override {
    check_cuda(cudaMemsetAsync(to, 0, bytes, on(how)), "clearing");
  }

  void gather(const Strided& from, std::size_t first, std::size_t bytes, std::byte* to,
              Launch how) override {
    Kernel k;
    k.launch("gather", how, [=, from = k.use(from, false), to = k.use(to, bytes, true)](Codec& c) {
      c.gather(from, first, bytes, to, {});
    });
  }

  void scatter(const std::byte* from, const Strided& to, std::size_t first, std::size_t bytes,
               Launch how) override {
    Kernel k;
    k.launch("scatter", how, [=, from = k.use(from, bytes, false), to = k.use(to, true)](Codec& c) {
      c.scatter(from, to, first, bytes, {});
    });
  }

  void fuse(Format format, DTypes dtypes, std::span<const FusedStep> steps, Launch how) override {
    for (FusedStep step : steps) {
      Kernel k;
      const std::size_t raw = bytes_of(dtypes.input, step.count);
      const std::size_t encoded = encoded_bytes(format, step.count);
      const std::size_t own = step.weight == 1 || step.host ? raw : step.count * sizeof(float);
      std::vector<Term> terms(step.terms.begin(), step.terms.end());
      for (Term& term : terms) term.data = k.use(term.data, term.encoded ? encoded : own, false);
      const auto others = k.read(step.host.value_or(HostTerms{}).others, raw);
      step.encoded = k.use(step.encoded, encoded, true);
      step.stored = k.use(step.stored, bytes_of(dtypes.output, step.count), true);
      step.residual = k.use(step.residual, step.count * sizeof(float), true);
      k.launch("fuse", how, [=](Codec& c) mutable {
        step.terms = terms;
        if (step.host) step.host->others = others;
        c.fuse(format, dtypes, {&step, 1}, {});
      });
    }
  }

  void equalize(const Rearrangement& job, Launch how) override {
    Kernel k;
    k.launch("equalize", how, [job = k.use(job, false)](Codec& c) { c.equalize(job, {}); });
  }

  void restore(const Rearrangement& job, Launch how) override {
    Kernel k;
    k.launch("restore", how, [job = k.use(job, true)](Codec& c) { c.restore(job, {}); });
  }

  void report_peaks(const Arrangement& all, Launch how) override {
    Kernel k;
    k.launch("report_peaks", how,
             [all = k.use(all, false, true)](Codec& c) { c.report_peaks(all, {}); });
  }

  void rescale(const Arrangement& all, Launch how) override {
    Kernel k;
    k.launch("rescale", how, [all = k.use(all, false, true)](Codec& c) { c.rescale(all, {}); });
  }

  void reduce(DType dtype, Op op, std::span<const std::byte* const> given, std::byte* to,
              std::size_t count, Launch how) override {
    Kernel k;
    const auto terms = k.read(given, bytes_of(dtype, count));
    to = k.use(to, bytes_of(dtype, count), true);
    k.launch("reduce", how, [=](Codec& c) { c.reduce(dtype, op, terms, to, count, {}); });
  }

  void weigh(DType dtype, std::span<const std::byte* const> given, float weight, std::byte* to,
             std::size_t count, Launch how) override {
    Kernel k;
    const auto terms = k.read(given, bytes_of(dtype, count));
    to = k.use(to, count * sizeof(float), true);
    k.launch("weigh", how, [=](Codec& c) { c.weigh(dtype, terms, weight, to, count, {}); });
  }

  void dequantize(std::span<const Codes> given, float divisor, DType dtype, std::byte* to,
                  std::size_t count, Launch how) override {
    Kernel k;
    std::vector<Codes> terms(given.begin(), given.end());
    for (Codes& term : terms) term = k.use(term, count, false);
    to = k.use(to, bytes_of(dtype, count), true);
    k.launch("dequantize", how,
             [=](Codec& c) { c.dequantize(terms, divisor, dtype, to, count, {}); });
  }

  void quantize(DType dtype, const std::byte* from, const Codes& to, std::size_t count,
                Launch how) override {
    Kernel k;
    from = k.use(from, bytes_of(dtype, count), false);
    k.launch("quantize", how, [=, to = k.use(to, count, true)](Codec& c) {
      c.quantize(dtype, from, to, count, {});
    });
  }

  void observe(DType dtype, const std::byte* from, const Codes& codes, Reach* reach,
               std::size_t count, Launch how) override {
    Kernel k;
    from = k.use(from, bytes_of(dtype, count), false);
    reach = k.use(reach, codes.grouping.groups() * sizeof(Reach), true);
    k.launch("observe", how, [=](Codec& c) { c.observe(dtype, from, codes, reach, count, {}); });
  }

  void calibrate(DType dtype, const Reach* reach, const Codes& to, std::uint32_t* faults,
                 Launch how) override {
    Kernel k;
    reach = k.use(reach, to.grouping.groups() * sizeof(Reach), false);
    faults = k.use(faults, sizeof *faults, true);
    k.launch("calibrate", how, [=, to = k.use_parameters(to, true)](Codec& c) {
      c.calibrate(dtype, reach, to, faults, {});
    });
  }

  void inspect(const Codes& codes, std::uint32_t* faults, Launch how) override {
    Kernel k;
    faults = k.use(faults, sizeof *faults, true);
    k.launch("inspect", how, [=, codes = k.use_parameters(codes, false)](Codec& c) {
      c.inspect(codes, faults, {});
    });
  }

 private:
  static cudaStream_t on(Launch how) { return static_cast<cudaStream_t>(how.stream); }

  int device_;
};

}  // namespace
}  // namespace qccl::simulator

std::shared_ptr<qccl::detail::Codec> qccl::detail::cuda_codec(int device) {
  static std::map<int, std::shared_ptr<Codec>> codecs;
  const std::lock_guard lock(simulator::machine().mutex);
  std::shared_ptr<Codec>& codec = codecs[device];
  if (!codec) codec = std::make_shared<simulator::SimulatedCodec>(device);
  return codec;
}
