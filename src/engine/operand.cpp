#include "engine/operand.hpp"

#include "codec/placing.hpp"

namespace qccl::detail {
namespace {

Rearrangement over(Rearrangement job, std::size_t offset, std::size_t bytes, std::byte* arranged) {
  job.first = offset / sizeof(float);
  job.count = bytes / sizeof(float);
  job.arranged = arranged;
  return job;
}

}  // namespace

std::size_t Operand::size() const {
  if (!how_) return buffer_->size();
  return tensors_[how_->arrangement.tensor_count - 1].end * how_->parts * sizeof(float);
}

void Operand::read(Codec& codec, std::size_t offset, std::size_t bytes, std::byte* to,
                   Launch launch) const {
  if (!how_) return buffer_->read(codec, offset, bytes, to, launch);
  rearrange(codec, over(*how_, offset, bytes, to), /*reads=*/true, launch);
}

void Operand::write(Codec& codec, const std::byte* from, std::size_t offset, std::size_t bytes,
                    Launch launch) const {
  if (!how_) return buffer_->write(codec, from, offset, bytes, launch);
  rearrange(codec, over(*how_, offset, bytes, const_cast<std::byte*>(from)), /*reads=*/false,
            launch);
}

void Operand::rearrange(Codec& codec, Rearrangement job, bool reads, Launch launch) const {
  const auto run = [&](const Rearrangement& piece) {
    reads ? codec.equalize(piece, launch) : codec.restore(piece, launch);
  };
  job.list = buffer_->find(0, buffer_->size());
  if (job.list != nullptr) return run(job);

  // A list that is not one array goes a shard at a time, and a strided shard through a copy.
  Rearrangement on_host = job;
  on_host.arrangement.tensors = tensors_;
  each_shard(on_host,
             [&](const Spot& spot, std::size_t done, std::size_t count, std::size_t values) {
               Rearrangement piece = job;
               piece.first += done;
               piece.count = count;
               if (job.arranged != nullptr) piece.arranged += done * sizeof(float);
               piece.origin = spot.shard + spot.index;
               const std::size_t offset = bytes_of(job.dtype, piece.origin);
               const std::size_t bytes = bytes_of(job.dtype, values);
               if (values == 0 || (piece.list = buffer_->find(offset, bytes)) != nullptr)
                 return run(piece);

               const std::shared_ptr<std::byte> copy = codec.borrow(bytes, launch.stream);
               piece.list = copy.get();
               if (reads) buffer_->read(codec, offset, bytes, piece.list, {launch.stream});
               run(piece);
               if (!reads) buffer_->write(codec, piece.list, offset, bytes, launch);
             });
}

}  // namespace qccl::detail
