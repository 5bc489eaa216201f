#pragma once

#include "torch/parcel.hpp"

// The calls that move parcels. Each sends the manifest, and then the tensors.
namespace qccl::pytorch {

/// If it `keeps_source`, a lossy format leaves the root's tensors as they are.
void broadcast(const Call& call, const Parcel& parcel, bool keeps_source = false);

/// `outputs` has a parcel for each rank. They travel exact.
void all_gather(const Call& call, const std::vector<Parcel>& outputs, const Parcel& input);

/// These take host tensors. A receiver calls both of its functions, with the sender's format.
void send_parcel(Communicator& comm, const Shipment& shipment, int peer, Format format);
Manifest receive_manifest(Communicator& comm, int peer);
void receive_parcel(Communicator& comm, const Shipment& shipment, int peer, Format format);

}  // namespace qccl::pytorch
