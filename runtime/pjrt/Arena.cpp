#include "pjrt/Arena.h"

#include <utility>

namespace acc::runtime::pjrt {

using program::Offset;

std::ranges::subrange<Arena::Residents::iterator> Arena::overlapping(Offset start, int64_t bytes) {
  auto first = residents.lower_bound(start);
  if (first != residents.begin() && endOf(std::prev(first)->second.tensor) > start)
    --first;
  // Even an empty tensor has a place of its own.
  return {first, residents.lower_bound(start + std::max<int64_t>(bytes, 1))};
}

void Arena::copyToHost(Resident &resident) const {
  if (!std::exchange(resident.isAlsoOnHost, true))
    await(
        Client::download(resident.buffer, resident.tensor, host.data() + resident.tensor.address));
}

void Arena::leaveHost(Resident &resident) const {
  host.release(resident.tensor.address.offset, resident.tensor.bytes());
  resident.isAlsoOnHost = false;
}

void Arena::evict(Offset start, int64_t bytes) {
  auto leaving = overlapping(start, bytes);
  for (auto &[offset, resident] : leaving)
    if (offset < start || endOf(resident.tensor) > start + bytes)
      copyToHost(resident);
  residents.erase(leaving.begin(), leaving.end());
}

void Arena::write(program::Address address, std::span<const std::byte> bytes) {
  evict(address.offset, std::ssize(bytes));
  std::ranges::copy(bytes, host.data() + address);
  if (auto whole = expected.find(address.offset + std::ssize(bytes)); whole != expected.end())
    get(whole->second);
}

void Arena::read(program::Address address, std::span<std::byte> bytes) {
  auto wanted = overlapping(address.offset, std::ssize(bytes));
  for (auto &[offset, resident] : wanted)
    copyToHost(resident);
  std::copy_n(host.data() + address, bytes.size(), bytes.begin());
  // A large tensor is read a piece at a time, in order.
  for (auto &[offset, resident] : wanted)
    if (endOf(resident.tensor) <= address.offset + std::ssize(bytes))
      leaveHost(resident);
}

const Buffer &Arena::get(const Tensor &tensor) {
  Offset start = tensor.address.offset;
  if (auto found = residents.find(start); found != residents.end() &&
                                          found->second.tensor.type == tensor.type &&
                                          found->second.tensor.shape == tensor.shape)
    return found->second.buffer;
  for (auto &[offset, resident] : overlapping(start, tensor.bytes()))
    copyToHost(resident);
  put(tensor, client.upload(localRank, tensor, host.data() + tensor.address));
  Resident &resident = residents.at(start);
  leaveHost(resident);
  return resident.buffer;
}

void Arena::put(const Tensor &tensor, Buffer buffer) {
  auto leaving = overlapping(tensor.address.offset, tensor.bytes());
  residents.erase(leaving.begin(), leaving.end());
  residents.try_emplace(tensor.address.offset, tensor, std::move(buffer));
}

} // namespace acc::runtime::pjrt
