// Matrix products through cuBLASLt.
#pragma once

#include "LibraryCall.h"
#include "device/Choices.h"

#include <cublasLt.h>

#include <compare>
#include <map>

namespace acc::runtime::cuda {

class Matmuls {
public:
  explicit Matmuls(cudaStream_t stream);

  /// As Libraries has them.
  void plan(const program::Matmul &matmul, int64_t workspaceBytes);
  void tune(const program::Matmul &matmul, const CallMemory &memory, Choices &choices);
  void enqueue(const program::Matmul &matmul, const CallMemory &memory);

private:
  /// A batch of matrices as it lies in memory: `lines` runs of `length` adjacent elements.
  struct Storage {
    cudaDataType_t type;
    int64_t length, lines, leading;
    int64_t batch, batchStride;
    uint32_t alignment;
    bool transposed;

    auto operator<=>(const Storage &) const = default;
  };

  /// All that a plan depends on, in cuBLASLt's terms: d = op(a) op(b) + bias + c, by columns.
  struct Problem {
    Storage a, b, c, d;
    /// 0 if there is no bias.
    uint32_t biasAlignment;
    /// Without an addend, c is d and is not read.
    bool hasAddend, inPlace;

    auto operator<=>(const Problem &) const = default;
  };

  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    /// `result` describes both c and d.
    Layout a, b, result;
    /// The likeliest first. There is at least one.
    std::vector<cublasLtMatmulAlgo_t> algorithms;
    /// Set by tuning.
    std::optional<size_t> chosen;
  };

  static Storage describe(const program::Matrices &matrices, program::DType type, int64_t batch,
                          int64_t rows, int64_t columns);
  static Layout createLayout(const Storage &storage);
  static Problem describe(const program::Matmul &matmul);
  static std::string nameOf(const Problem &problem);
  static Plan createPlan(const Problem &problem);
  std::vector<cublasLtMatmulAlgo_t> suggestAlgorithms(const Problem &problem,
                                                      const Plan &plan) const;
  Plan &planFor(const program::Matmul &matmul);
  cublasStatus_t multiply(const program::Matmul &matmul, const CallMemory &memory, const Plan &plan,
                          size_t algorithm);

  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
  std::map<Problem, Plan> plans;
  /// Stands for the bias and the scales while a product is planned.
  DeviceMemory placeholder = allocateOnDevice(512, "planning products");
  cudaStream_t stream;
};

} // namespace acc::runtime::cuda
