#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "engine/pipeline.hpp"

namespace qccl::detail {

/// Decides when each chunk of one or more pipelines takes each of its stages.
///
/// Picture the chunks laid end to end, each as long as its staging memory. A front moves along that
/// line, and starts each chunk as it passes the chunk's end. The chunk's later stages fall due at
/// even distances behind the front, the last of them a whole window behind, where its memory is
/// needed again. So the window is what is under way, and a ring of that size holds it. It is a few
/// chunks on a short link, which keeps them in cache, and on a long one covers the delay.
///
/// The order depends only on what all ranks know. They post in that order, and wait only for what
/// all post earlier in it, so messages match without tags and no wait is circular.
class Window {
 public:
  /// The pipelines have one team and one workspace, and each has a chunk or more. They and the list
  /// must last until they have finished.
  explicit Window(std::span<Pipeline* const> pipelines);

  /// Goes on until another pipeline has finished. Waits run on the clock of `waiter`.
  Task advance(CallContext& waiter);
  /// The number of the pipeline that has finished last.
  std::size_t latest() const { return latest_; }
  bool done() const { return next_ == pipelines_.size() && under_way_.empty(); }

 private:
  /// A chunk under way.
  struct Entry {
    Pipeline::Row row;
    std::size_t pipeline = 0;
    /// Where the chunk ends on the line, and where the front is when its next turn comes.
    std::size_t end = 0, due = 0;
    std::size_t stage = 0;
    /// The stage's receives have been posted.
    bool expected = false;
  };
  using EntryPtr = std::unique_ptr<Entry>;

  std::size_t length_of(const Pipeline& pipeline) const;
  std::size_t next_end() const;
  EntryPtr admit();
  EntryPtr take_next();
  void schedule(EntryPtr entry);

  std::span<Pipeline* const> pipelines_;
  /// The size of the ring, and how far behind the front a chunk's last stage falls due.
  std::size_t ring_ = 0, span_ = 0;
  /// How far ahead of its stage a receive is posted, or 0 if it goes with the sends.
  std::size_t lead_ = 0;
  std::byte* memory_ = nullptr;

  /// The pipeline and the chunk that start next, and the end of the last chunk that has started.
  std::size_t next_ = 0, next_chunk_ = 0, front_ = 0;
  std::size_t latest_ = 0;
  /// A heap, by `due`.
  std::vector<EntryPtr> under_way_;
  EntryPtr spare_;
};

}  // namespace qccl::detail
