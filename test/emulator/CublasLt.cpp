// cuBLASLt's products, by their definition. Its descriptors are the real ones, which need no GPU.

#include "Fault.h"
#include "Gpu.h"
#include "Memory.h"
#include "Numbers.h"
#include "Real.h"
#include "Streams.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

namespace acc::emulator {
namespace {

template <typename Value, typename Descriptor, typename Key>
Value ask(cublasStatus_t (*getter)(Descriptor, Key, void *, size_t, size_t *),
          Descriptor descriptor, Key key) {
  Value value{};
  size_t written = 0;
  require(getter(descriptor, key, static_cast<void *>(&value), sizeof value, &written) ==
              CUBLAS_STATUS_SUCCESS,
          "cuBLASLt has no attribute ", key);
  return value;
}

template <typename Value>
Value get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key) {
  return ask<Value>(ACC_REAL(cublasLtMatrixLayoutGetAttribute), layout, key);
}

template <typename Value>
Value get(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key) {
  return ask<Value>(ACC_REAL(cublasLtMatmulDescGetAttribute), operation, key);
}

Format formatOf(uint32_t type) {
  switch (type) {
  case CUDA_R_32F:
    return Format::F32;
  case CUDA_R_16F:
    return Format::F16;
  case CUDA_R_16BF:
    return Format::BF16;
  case CUDA_R_8F_E4M3:
    return Format::E4M3;
  case CUDA_R_8F_E5M2:
    return Format::E5M2;
  default:
    fault("matrices of type ", type, " are not emulated");
  }
}

/// A batch of matrices, stored by columns, as the product sees them.
struct Matrices {
  Matrices(cublasLtMatrixLayout_t layout, bool transposed)
      : format(formatOf(get<uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE))),
        rows(get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS)),
        columns(get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS)),
        leading(get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD)),
        count(get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        stride(get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)),
        transposed(transposed) {
    require(rows > 0 && columns > 0 && leading >= rows, "a matrix of ", rows, " by ", columns,
            " has the leading dimension ", leading);
    bytes = ((count - 1) * stride + (columns - 1) * leading + rows) * bytesOf(format);
    if (transposed)
      std::swap(rows, columns);
  }

  int64_t indexOf(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * stride + (transposed ? row * leading + column : column * leading + row);
  }

  /// One of them in fp32, by columns.
  std::vector<float> read(const std::byte *elements, int64_t matrix) const {
    std::vector<float> values(rows * columns);
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = 0; row < rows; ++row)
        values[column * rows + row] = load(format, elements, indexOf(matrix, row, column));
    return values;
  }

  Format format;
  int64_t rows, columns, leading, count, stride;
  bool transposed;
  size_t bytes = 0;
};

/// d = scale · a b + beta · c + bias
struct Product {
  Product(cublasLtMatmulDesc_t operation, const std::array<cublasLtMatrixLayout_t, 4> &layouts)
      : a(layouts[0], get<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T),
        b(layouts[1], get<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T),
        c(layouts[2], false), d(layouts[3], false),
        scales{get<const void *>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER),
               get<const void *>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)} {
    require(a.columns == b.rows && a.rows == d.rows && b.columns == d.columns &&
                a.count == d.count && b.count == d.count,
            "the shapes of a product do not match");
    require(d.count == 1 || d.stride >= d.leading * d.columns, "a product's results overlap");
    auto epilogue = get<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
    if (epilogue == CUBLASLT_EPILOGUE_BIAS)
      bias = get<const void *>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    require(bias || epilogue == CUBLASLT_EPILOGUE_DEFAULT, "this epilogue is not emulated");
    if (isFp8())
      checkFp8();
    else
      require(a.format == b.format && (d.format == a.format || d.format == Format::F32),
              "cuBLASLt has no product of these types");
  }

  bool isFp8() const { return bytesOf(a.format) == 1; }

  void checkFp8() const {
    require(bytesOf(b.format) == 1 && (a.format == Format::E4M3 || b.format == Format::E4M3),
            "an fp8 product needs two fp8 operands, and one of them in E4M3");
    require(a.transposed && !b.transposed, "an fp8 product needs the TN layout");
    require(a.leading % 16 == 0 && b.leading % 16 == 0 && a.columns % 16 == 0 &&
                d.leading * bytesOf(d.format) % 16 == 0,
            "an fp8 product needs its sizes in multiples of 16 bytes");
    require(!bias || d.format != Format::F32, "an fp8 product in fp32 takes its bias in bf16");
  }

  /// `at` holds the addresses of a, b, c and d.
  void run(const std::array<const void *, 4> &at, float scale, float beta) const {
    auto find = [&](const void *address, const Matrices &of) {
      return resolve(address, of.bytes, isFp8() ? 16 : bytesOf(of.format));
    };
    const std::byte *left = find(at[0], a);
    const std::byte *right = find(at[1], b);
    const std::byte *addend = find(at[2], c);
    std::byte *result = find(at[3], d);
    auto isApart = [&](const std::byte *operand, const Matrices &of) {
      return operand + of.bytes <= result || result + d.bytes <= operand;
    };
    require(isApart(left, a) && isApart(right, b) && (addend == result || isApart(addend, c)),
            "a product's result overlaps an operand");
    const std::byte *offsets = bias ? resolve(bias, d.rows * bytesOf(d.format)) : nullptr;
    for (const void *factor : scales)
      if (factor)
        scale *= load(Format::F32, resolve(factor, sizeof(float), sizeof(float)), 0);

    if (isDry())
      return;
    int64_t terms = b.rows - (isBroken("matmul") ? 1 : 0);
    for (int64_t matrix = 0; matrix < d.count; ++matrix) {
      std::vector<float> x = a.read(left, matrix);
      std::vector<float> y = b.read(right, matrix);
      for (int64_t column = 0; column < d.columns; ++column) {
        std::vector<double> sums(d.rows);
        for (int64_t term = 0; term < terms; ++term)
          for (int64_t row = 0; row < d.rows; ++row)
            sums[row] += double{x[term * d.rows + row]} * y[column * b.rows + term];
        for (int64_t row = 0; row < d.rows; ++row) {
          double value = scale * sums[row] + (bias ? load(d.format, offsets, row) : 0);
          if (beta != 0)
            value += beta * load(c.format, addend, c.indexOf(matrix, row, column));
          store(d.format, result, d.indexOf(matrix, row, column), static_cast<float>(value));
        }
      }
    }
  }

  Matrices a, b, c, d;
  std::array<const void *, 2> scales;
  const void *bias = nullptr;
};

/// What an emulated algorithm holds: it assumes the alignments that it was found for.
struct Algorithm {
  int32_t id;
  std::array<uint32_t, 4> alignments;
};

Algorithm unpack(const cublasLtMatmulAlgo_t &packed) {
  Algorithm algorithm{};
  std::memcpy(&algorithm, packed.data, sizeof algorithm);
  return algorithm;
}

} // namespace
} // namespace acc::emulator

using namespace acc::emulator;

struct cublasLtContext {};

size_t cublasLtGetVersion() {
  return setting("ACC_EMULATED_CUBLAS", static_cast<int64_t>(ACC_REAL(cublasLtGetVersion)()));
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
  forbidInCapture("starting cuBLASLt");
  *lightHandle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  delete lightHandle;
  return CUBLAS_STATUS_SUCCESS;
}

// Two algorithms, so that there is a choice to time and to share between ranks.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int most,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
  Product checked(operation, {a, b, c, d});
  // A batch is a dimension of the grid.
  if (checked.d.count > UINT16_MAX)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  Algorithm algorithm{};
  std::ranges::transform(
      std::array{
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES},
      algorithm.alignments.begin(), [&](cublasLtMatmulPreferenceAttributes_t key) {
        return ask<uint32_t>(ACC_REAL(cublasLtMatmulPreferenceGetAttribute), preference, key);
      });
  *found = std::min(most, 2);
  for (; algorithm.id < *found; ++algorithm.id) {
    results[algorithm.id] = {.state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(results[algorithm.id].algo.data, &algorithm, sizeof algorithm);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr,
                                                    void *buf, size_t sizeInBytes,
                                                    size_t *sizeWritten) {
  // The real one checks the attribute's size.
  cublasLtMatmulAlgo_t blank{};
  cublasStatus_t status =
      ACC_REAL(cublasLtMatmulAlgoConfigGetAttribute)(&blank, attr, buf, sizeInBytes, sizeWritten);
  if (status == CUBLAS_STATUS_SUCCESS && attr == CUBLASLT_ALGO_CONFIG_ID)
    *static_cast<int32_t *>(buf) = unpack(*algo).id;
  return status;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t aLayout, const void *b,
                              cublasLtMatrixLayout_t bLayout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t cLayout, void *d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *algorithm,
                              void *workspace, size_t workspaceBytes, cudaStream_t stream) {
  std::array<const void *, 4> at{a, b, c, d};
  for (size_t index = 0; index < at.size(); ++index)
    resolve(at[index], 0, unpack(*algorithm).alignments[index]);
  enqueue(stream,
          [=, product = Product(operation, {aLayout, bLayout, cLayout, dLayout}),
           scale = *static_cast<const float *>(alpha), weight = *static_cast<const float *>(beta)] {
            resolve(workspace, workspaceBytes, 256);
            scramble(workspace, workspaceBytes);
            product.run(at, scale, weight);
          });
  return CUBLAS_STATUS_SUCCESS;
}
