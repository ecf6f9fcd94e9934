#include "Numbers.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <bit>
#include <cstring>

namespace acc::emulator {
namespace {

__nv_fp8_interpretation_t fp8Kind(Format format) {
  return format == Format::E4M3 ? __NV_E4M3 : __NV_E5M2;
}

} // namespace

float decode(Format format, uint32_t bits) {
  switch (format) {
  case Format::F32:
    return std::bit_cast<float>(bits);
  case Format::F16:
    return __half2float(__half_raw{static_cast<uint16_t>(bits)});
  case Format::BF16:
    return __bfloat162float(__nv_bfloat16_raw{static_cast<uint16_t>(bits)});
  default:
    return __half2float(__nv_cvt_fp8_to_halfraw(bits, fp8Kind(format)));
  }
}

uint32_t encode(Format format, float value) {
  switch (format) {
  case Format::F32:
    return std::bit_cast<uint32_t>(value);
  case Format::F16:
    return __half_raw(__float2half_rn(value)).x;
  case Format::BF16:
    return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
  default:
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, fp8Kind(format));
  }
}

float load(Format format, const std::byte *elements, int64_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, elements + index * bytesOf(format), bytesOf(format));
  return decode(format, bits);
}

void store(Format format, std::byte *elements, int64_t index, float value) {
  uint32_t bits = encode(format, value);
  std::memcpy(elements + index * bytesOf(format), &bits, bytesOf(format));
}

} // namespace acc::emulator
