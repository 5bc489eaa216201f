#pragma once

#include <cstddef>
#include <vector>

#include "engine/pipeline_shape.hpp"
#include "engine/slots.hpp"

namespace qccl::detail {

/// What happens to each chunk of a plan. A chunk is the same stretch of each of the plan's ranges,
/// small enough for staging memory, and goes through all its rounds. A Window says when.
class Pipeline {
 public:
  Pipeline(CallContext& context, const Plan& plan, Payload& payload, const Agreement* carrier)
      : context(context),
        payload(payload),
        shape(context, plan, payload),
        plan_(plan),
        slots_(context, plan, payload, carrier, shape) {}

  /// A chunk under way. It can serve another once it has been through its last stage.
  struct Row {
    explicit Row(CallContext& context) : flights(context) {}

    /// A batch that has not been waited for.
    struct Pending {
      Flight* flight = nullptr;
      /// The slots of its receives, if peers may lend them.
      std::vector<int> receives;
    };

    std::size_t index = 0;
    /// Those that the next stage waits for, and the receives that are posted ahead of it.
    Pending sent, expected, early;
    std::vector<std::byte*> addresses;
    /// One for each slot, if the pipeline has frames.
    std::vector<Frame> frames;
    Flights flights;
  };

  bool stages() const { return shape.framed || slots_.stages(); }

  /// Gives `row` to chunk `index`, with `shape.chunk_bytes` of staging memory at `room`.
  void begin(Row& row, std::size_t index, std::byte* room);
  /// Posts the receives of a stage ahead of it.
  void expect(Row& row, std::size_t stage);
  /// Waits for the batches of the previous stage, on the clock of `waiter`. It then runs the steps
  /// of round `stage` and posts its transfers, but for the receives if those were `expected`.
  /// Stages go from 0 to `shape.waits`.
  Task run(Row& row, std::size_t stage, bool expected, CallContext& waiter);

  /// Reports what the lossless stage has done, once every chunk has been through.
  void finish();

  CallContext& context;
  Payload& payload;
  const PipelineShape shape;

 private:
  /// What a batch takes from a round.
  struct Share {
    bool receives, sends;
    std::size_t wave = 0;
  };
  void place_frames(Row& row, std::byte* room);
  Frame* frame_for(Row& row, int peer, int slot) const;
  void post(Row& row, std::size_t round, Share share, Row::Pending& batch);
  void landed(Row& row, Row::Pending& batch) const;

  const Plan& plan_;
  Slots slots_;
  FrameWork work_;
  Clock::time_point start_;
};

}  // namespace qccl::detail
