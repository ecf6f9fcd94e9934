#include "acc/Program/Program.h"

#include <functional>
#include <numeric>

namespace acc::program {

int64_t byteSize(DType type) {
  switch (type) {
  case DType::Bool:
  case DType::F8E4M3:
  case DType::F8E5M2:
    return 1;
  case DType::F16:
  case DType::BF16:
    return 2;
  case DType::I32:
  case DType::F32:
    return 4;
  case DType::I64:
  case DType::F64:
    return 8;
  }
  __builtin_unreachable();
}

std::string_view name(DType type) {
  switch (type) {
  case DType::Bool:
    return "bool";
  case DType::I32:
    return "int32";
  case DType::I64:
    return "int64";
  case DType::F16:
    return "float16";
  case DType::BF16:
    return "bfloat16";
  case DType::F32:
    return "float32";
  case DType::F64:
    return "float64";
  case DType::F8E4M3:
    return "float8_e4m3fn";
  case DType::F8E5M2:
    return "float8_e5m2";
  }
  __builtin_unreachable();
}

int64_t elementCount(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Shape denseStrides(const Shape &shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

int64_t countStages(const std::vector<MeshAxis> &mesh) {
  return !mesh.empty() && mesh.front().name == "pp" ? mesh.front().size : 1;
}

bool State::liesLike(const State &other) const {
  return type == other.type && dividedShape() == other.dividedShape() && splits == other.splits &&
         stage == other.stage && isOffloaded == other.isOffloaded;
}

std::vector<std::string> State::names() const {
  std::vector<std::string> all{name};
  all.insert(all.end(), aliases.begin(), aliases.end());
  return all;
}

const Shape &Convolution::resultShape() const {
  return computed == ConvolutionPart::Input    ? inputShape
         : computed == ConvolutionPart::Filter ? filterShape
                                               : outputShape;
}

Address Convolution::resultAddress() const {
  return computed == ConvolutionPart::Input    ? input
         : computed == ConvolutionPart::Filter ? filter
                                               : output;
}

bool Convolution::hasNoTerms() const {
  return elementCount(inputShape) == 0 || elementCount(filterShape) == 0 ||
         elementCount(outputShape) == 0;
}

int64_t Program::devices() const {
  int64_t count = 1;
  for (const MeshAxis &axis : mesh)
    count *= axis.size;
  return count;
}

int64_t Program::stageOf(int64_t rank) const {
  return laterStages.empty() ? 0 : rank / (devices() / mesh.front().size);
}

const Program &Program::ofRank(int64_t rank) const {
  int64_t stage = stageOf(rank);
  return stage == 0 ? *this : laterStages.at(stage - 1);
}

static Strided orDense(Address address, const Shape &strides, const Shape &shape) {
  return {address, strides.empty() ? denseStrides(shape) : strides};
}

Strided Attention::queryGradient() const {
  return orDense(gradient->q, gradient->qStrides, {batch, queries, heads, width});
}

Strided Attention::keyGradient() const {
  return orDense(gradient->k, gradient->kStrides, {batch, keys, keyHeads, width});
}

Strided Attention::valueGradient() const {
  return orDense(gradient->v, gradient->vStrides, {batch, keys, keyHeads, width});
}

} // namespace acc::program
