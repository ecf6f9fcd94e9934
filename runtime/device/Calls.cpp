#include "device/Calls.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "device/Mesh.h"

#include <cstring>

namespace acc::runtime {

void Scalars::writeTo(std::span<std::byte> feed, const program::Function &function,
                      std::span<const program::MeshAxis> mesh, int64_t rank) {
  for (int64_t axis = 0; axis < std::ssize(mesh); ++axis)
    integers[std::string(program::positionPrefix) + mesh[axis].name] =
        axisPosition(mesh, axis, rank);
  for (const program::Scalar &scalar : function.scalars) {
    std::byte *destination = feed.data() + scalar.offset - function.feed.offset;
    auto write = [&](auto value) { std::memcpy(destination, &value, sizeof value); };
    if (scalar.type == program::DType::F32 && reals.contains(scalar.name))
      write(static_cast<float>(reals.at(scalar.name)));
    else if (scalar.type == program::DType::F64 && reals.contains(scalar.name))
      write(reals.at(scalar.name));
    else if (scalar.type == program::DType::I64 && integers.contains(scalar.name))
      write(integers.at(scalar.name));
    else
      throw RunError(text("the program asks for the ", program::name(scalar.type), " scalar '",
                          scalar.name, "', which the runtime does not have"));
  }
}

float Fetched::valueOf(const program::Scalar &scalar) const {
  float value = 0;
  std::memcpy(&value, bytes(scalar.offset, sizeof value).data(), sizeof value);
  return value;
}

float Fetched::result(std::string_view name) const {
  auto found = std::ranges::find(function.results, name, &program::Scalar::name);
  return found == function.results.end() ? 0 : valueOf(*found);
}

std::optional<std::string_view> Fetched::fault() const {
  for (const program::Scalar &scalar : function.results)
    if (scalar.name.starts_with(program::faultPrefix) && valueOf(scalar) != 0)
      return std::string_view(scalar.name).substr(program::faultPrefix.size());
  return std::nullopt;
}

int64_t readSkippedSteps(Memory &memory, const program::Function &function) {
  int64_t count = 0;
  if (function.skippedSteps)
    memory.read(*function.skippedSteps, std::as_writable_bytes(std::span(&count, 1)));
  return count;
}

void CallQueue::select(const program::Function &function, const program::Function *preparation) {
  if (preparation) {
    select(*preparation);
    start([](const Fetched &) {});
  }
  if (selected == &function)
    return;
  finishAll();
  selected = &function;
  device.select(function);
  for (const program::Constant &constant : function.constants)
    device.write(constant.offset, std::as_bytes(std::span(constant.bytes)));
}

void CallQueue::release() {
  finishAll();
  selected = nullptr;
}

std::span<std::byte> CallQueue::nextFeed() {
  if (std::ssize(running) == Device::slots)
    finishOldest();
  return device.feed(static_cast<int>(started % Device::slots));
}

void CallQueue::start(Receiver receive, EarlyReceiver receiveEarly) {
  device.start(static_cast<int>(started++ % Device::slots));
  running.emplace_back(std::move(receive), std::move(receiveEarly));
}

void CallQueue::finishOldest() {
  auto slot = static_cast<int>((started - std::ssize(running)) % Device::slots);
  auto [receive, receiveEarly] = std::move(running.front());
  running.pop_front();
  receive({*selected, device.finish(slot, receiveEarly)});
}

void CallQueue::finishAll() {
  while (!isEmpty())
    finishOldest();
}

} // namespace acc::runtime
