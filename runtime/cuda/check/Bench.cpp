#include "check/Bench.h"

#include "acc/Support/Arithmetic.h"
#include "acc/Support/Text.h"
#include "data/Element.h"

#include <cuda_fp8.h>

#include <cmath>

namespace acc::runtime::cuda {

using program::DType;

constexpr int64_t alignment = 256;

static std::optional<__nv_fp8_interpretation_t> fp8Of(DType type) {
  if (type != DType::F8E4M3 && type != DType::F8E5M2)
    return std::nullopt;
  return type == DType::F8E4M3 ? __NV_E4M3 : __NV_E5M2;
}

static std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

std::vector<std::byte> encode(const Numbers &numbers, DType type) {
  std::vector<std::byte> bytes(numbers.size() * program::byteSize(type));
  if (auto fp8 = fp8Of(type))
    std::ranges::transform(numbers, bytes.begin(), [&](double number) {
      return std::byte{__nv_cvt_double_to_fp8(number, __NV_SATFINITE, *fp8)};
    });
  else
    convert(Element::F64, asText(std::as_bytes(std::span(numbers))), elementOf(type), bytes.data());
  return bytes;
}

Numbers decode(std::span<const std::byte> bytes, DType type) {
  Numbers numbers(bytes.size() / program::byteSize(type));
  if (auto fp8 = fp8Of(type))
    std::ranges::transform(bytes, numbers.begin(), [&](std::byte bits) {
      return __half2float(__nv_cvt_fp8_to_halfraw(std::to_integer<uint8_t>(bits), *fp8));
    });
  else
    convert(elementOf(type), asText(bytes), Element::F64,
            reinterpret_cast<std::byte *>(numbers.data()));
  return numbers;
}

double toleranceOf(DType type) {
  switch (type) {
  case DType::F32:
    return 3e-5;
  case DType::F16:
    return 3e-3;
  case DType::BF16:
    return 2e-2;
  default:
    return 0;
  }
}

Finding compareNumbers(const Numbers &got, const Numbers &wanted, double tolerance,
                       std::string_view what) {
  double largest = 0;
  for (double number : wanted)
    largest = std::max(largest, std::abs(number));
  for (size_t index = 0; index < wanted.size(); ++index)
    if (!(std::abs(got[index] - wanted[index]) <= tolerance * largest))
      return text("element ", index, " of ", what, " is ", got[index], " instead of ",
                  wanted[index]);
  return std::nullopt;
}

Numbers Bench::random(int64_t count, double least, double limit) {
  Numbers numbers(count);
  std::ranges::generate(numbers,
                        [&] { return std::uniform_real_distribution(least, limit)(generator); });
  return numbers;
}

program::Address Bench::addResult(int64_t count, DType type) {
  program::Address tensor = std::ssize(image);
  image.resize(tensor.offset + roundUp(count * program::byteSize(type), alignment),
               std::byte{0xff});
  return tensor;
}

program::Address Bench::add(const Numbers &numbers, DType type) {
  program::Address tensor = addResult(std::ssize(numbers), type);
  write(tensor, numbers, type);
  return tensor;
}

void Bench::write(program::Address tensor, const Numbers &numbers, DType type) {
  std::ranges::copy(encode(numbers, type), image.begin() + tensor.offset);
}

Numbers Bench::read(program::Address tensor, int64_t count, DType type) const {
  return decode(std::span(image).subspan(tensor.offset, count * program::byteSize(type)), type);
}

void Bench::run(const std::function<void(std::byte *)> &enqueue, int64_t spareBytes) {
  DeviceMemory arena = allocateOnDevice(std::ssize(image) + spareBytes, "checking the GPU");
  copyToDevice(arena.get(), image, stream);
  // In a step, a workspace holds what other tensors have left.
  check(cudaMemsetAsync(arena.get() + image.size(), 0xff, spareBytes, stream), "checking the GPU");
  enqueue(arena.get());
  copyToHost(image, arena.get(), stream);
}

void Bench::call(decltype(program::Instruction::action) action, int64_t workspaceBytes) {
  program::Instruction call{.action = std::move(action),
                            .workspace = {std::ssize(image), workspaceBytes}};
  run([&](std::byte *arena) { libraries.enqueue(call, arena); }, workspaceBytes);
}

} // namespace acc::runtime::cuda
