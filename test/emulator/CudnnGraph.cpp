#include "CudnnGraph.h"

#include "Fault.h"
#include "Gpu.h"
#include "Memory.h"
#include "Numbers.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

namespace acc::emulator {
namespace {

using Dims = std::vector<int64_t>;

/// Visits every index, with the last dimension changing fastest.
template <typename Visit>
void forEachIndex(const Dims &dims, const Visit &visit) {
  Dims index(dims.size());
  for (size_t dim = dims.size(); dim > 0;) {
    visit(index);
    for (dim = dims.size(); dim > 0 && ++index[dim - 1] == dims[dim - 1]; --dim)
      index[dim - 1] = 0;
  }
}

/// Its values in fp32, where the strides put them.
struct Tensor {
  explicit Tensor(const Described &from)
      : dims(from.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(from.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)) {
    int64_t last = 0;
    for (size_t dim = dims.size(); dim-- > 0;) {
      // A virtual tensor has no memory, so its strides mean nothing.
      if (from.get<uint8_t>(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
        strides[dim] = last + 1;
      last += (dims[dim] - 1) * strides[dim];
    }
    values.resize(last + 1);
  }

  int64_t offsetOf(const Dims &index) const {
    return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
  }

  /// For an index within `whole`. A shorter dimension spreads over it, as grouped heads do.
  int64_t offsetOf(const Dims &index, const Dims &whole) const {
    int64_t offset = 0;
    for (size_t dim = 0; dim < dims.size(); ++dim)
      if (dims[dim] > 1)
        offset += (dims[dim] == whole[dim] ? index[dim] : index[dim] * dims[dim] / whole[dim]) *
                  strides[dim];
    return offset;
  }

  Dims dims, strides;
  std::vector<float> values;
};

float pointwise(cudnnPointwiseMode_t mode, float x, float y, float choice) {
  switch (mode) {
  case CUDNN_POINTWISE_IDENTITY:
    return x;
  case CUDNN_POINTWISE_ADD:
    // JAX found NaN beyond this bias.
    return std::isfinite(y) && y < -0x1p41F ? NAN : x + y;
  case CUDNN_POINTWISE_SUB:
    return x - y;
  case CUDNN_POINTWISE_DIV:
    return x / y;
  case CUDNN_POINTWISE_MUL:
    return x * y;
  case CUDNN_POINTWISE_EXP:
    return std::exp(x);
  case CUDNN_POINTWISE_LOG:
    return std::log(x);
  case CUDNN_POINTWISE_CMP_GE:
    return x >= y;
  case CUDNN_POINTWISE_CMP_LE:
    return x <= y;
  case CUDNN_POINTWISE_CMP_LT:
    return x < y;
  case CUDNN_POINTWISE_LOGICAL_AND:
    return x != 0 && y != 0;
  case CUDNN_POINTWISE_BINARY_SELECT:
    return choice != 0 ? x : y;
  default:
    fault("cuDNN's pointwise mode ", mode, " is not emulated");
  }
}

int64_t uidOf(const Described &tensor) { return tensor.get<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID); }

bool isInMemory(const Described &tensor) {
  return !tensor.get<uint8_t>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
         !tensor.get<uint8_t>(CUDNN_ATTR_TENSOR_IS_BY_VALUE);
}

const Described &resultOf(const Described &op) {
  for (auto name :
       {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, CUDNN_ATTR_OPERATION_MATMUL_CDESC,
        CUDNN_ATTR_OPERATION_REDUCTION_YDESC, CUDNN_ATTR_OPERATION_RESHAPE_YDESC,
        CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_OUTPUT_DESC, CUDNN_ATTR_OPERATION_RNG_YDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
        CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW})
    if (const Described *result = op.part(name))
      return *result;
  fault("cuDNN's operation ", op.kind, " is not emulated");
}

/// Whether an operation of the graph applies `mode` to a second operand that lies in memory.
bool applies(const Described &graph, cudnnPointwiseMode_t mode) {
  return std::ranges::any_of(graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS), [&](const auto &op) {
    const Described *second = op->part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    return second && isInMemory(*second) &&
           op->part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                   ->template get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE) == mode;
  });
}

class Computation {
public:
  Computation(const Described &graph, const std::map<int64_t, Binding> &bindings)
      : bindings(bindings),
        scoresSpareKeys(capability() == 90 && applies(graph, CUDNN_POINTWISE_ADD) &&
                        !applies(graph, CUDNN_POINTWISE_CMP_LT) &&
                        !applies(graph, CUDNN_POINTWISE_CMP_LE)) {
    for (const std::shared_ptr<Described> &op : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS))
      producers[uidOf(resultOf(*op))] = op.get();
  }

  void run() {
    for (auto [uid, op] : producers)
      valueOf(resultOf(*op));
    for (auto [uid, op] : producers)
      if (!resultOf(*op).get<uint8_t>(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
        transfer(resultOf(*op), tensors.at(uid), true);
  }

private:
  void transfer(const Described &about, Tensor &tensor, bool stores) const {
    auto type = about.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    Format format = type == CUDNN_DATA_HALF       ? Format::F16
                    : type == CUDNN_DATA_BFLOAT16 ? Format::BF16
                                                  : Format::F32;
    require(format != Format::F32 || type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_INT32, "type ",
            type, " is not emulated");
    const Binding &binding = bindings.at(uidOf(about));
    if (about.get<uint8_t>(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
      tensor.values = {binding.scalar};
      return;
    }
    std::byte *memory = resolve(binding.address, tensor.values.size() * bytesOf(format),
                                about.get<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT));
    forEachIndex(tensor.dims, [&](const Dims &index) {
      int64_t offset = tensor.offsetOf(index);
      if (stores)
        store(format, memory, offset, tensor.values[offset]);
      else if (type == CUDNN_DATA_INT32)
        tensor.values[offset] = static_cast<float>(reinterpret_cast<int32_t *>(memory)[offset]);
      else
        tensor.values[offset] = load(format, memory, offset);
    });
  }

  Tensor &valueOf(const Described &about) {
    int64_t uid = uidOf(about);
    auto [entry, isNew] = tensors.try_emplace(uid, about);
    if (isNew && producers.contains(uid))
      compute(*producers.at(uid), entry->second);
    else if (isNew)
      transfer(about, entry->second, false);
    return entry->second;
  }

  Tensor &operand(const Described &op, cudnnBackendAttributeName_t name) {
    return valueOf(*op.part(name));
  }

  void compute(const Described &op, Tensor &result) {
    switch (op.kind) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
      return map(op, result);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return multiply(op, result);
    case CUDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR:
      return multiplyGroups(op, result);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
      return reduce(op, result);
    case CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR:
      return draw(op, result);
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
      return transpose(operand(op, CUDNN_ATTR_OPERATION_RESHAPE_XDESC), result);
    case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
      return attend(op, result);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return convolve(*op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC),
                      operand(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
                      operand(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W), result, result);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return convolve(*op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC), result,
                      operand(op, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W),
                      operand(op, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY), result);
    default:
      return convolve(*op.part(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC),
                      operand(op, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X), result,
                      operand(op, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY), result);
    }
  }

  void map(const Described &op, Tensor &result) {
    const Described &function = *op.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    auto mode = function.get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    auto axis = function.get<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
    const Tensor &x = operand(op, CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    auto orX = [&](auto name) -> const Tensor & { return op.part(name) ? operand(op, name) : x; };
    const Tensor &y = orX(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const Tensor &choice = orX(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    // The backward pass subtracts the stored log-sum-exp from the scores.
    bool mayOverflow = scoresSpareKeys && mode == CUDNN_POINTWISE_SUB &&
                       result.dims[3] % 128 == 64 &&
                       !producers.contains(uidOf(*op.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)));
    forEachIndex(result.dims, [&](const Dims &index) {
      auto at = [&](const Tensor &tensor) {
        return tensor.values[tensor.offsetOf(index, result.dims)];
      };
      result.values[result.offsetOf(index)] =
          mode == CUDNN_POINTWISE_GEN_INDEX             ? static_cast<float>(index[axis])
          : mayOverflow && std::isinf(std::exp(-at(y))) ? NAN
                                                        : pointwise(mode, at(x), at(y), at(choice));
    });
  }

  void multiply(const Described &op, Tensor &result) {
    const Tensor &a = operand(op, CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Tensor &b = operand(op, CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    size_t row = result.dims.size() - 2;
    size_t column = row + 1;
    Dims batch = result.dims;
    batch[row] = batch[column] = 1;
    int64_t terms = a.dims[column] - (isBroken("attention") ? 1 : 0);
    forEachIndex(batch, [&](const Dims &index) {
      const float *x = &a.values[a.offsetOf(index, batch)];
      const float *y = &b.values[b.offsetOf(index, batch)];
      float *sums = &result.values[result.offsetOf(index)];
      for (int64_t i = 0; i < result.dims[row]; ++i)
        for (int64_t j = 0; j < result.dims[column]; ++j)
          for (int64_t k = 0; k < terms; ++k)
            sums[i * result.strides[row] + j * result.strides[column]] +=
                x[i * a.strides[row] + k * a.strides[column]] *
                y[k * b.strides[row] + j * b.strides[column]];
    });
  }

  void multiplyGroups(const Described &op, Tensor &result) {
    const Tensor &rows = operand(op, CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_DESC);
    const Tensor &weights = operand(op, CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_WEIGHT_DESC);
    const std::vector<float> &starts =
        operand(op, CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC).values;
    forEachIndex(result.dims, [&](const Dims &index) {
      int64_t group = std::ranges::upper_bound(starts, index[1]) - starts.begin() - 1;
      float &sum = result.values[result.offsetOf(index)];
      sum = group < 0 ? NAN : 0;
      for (int64_t k = 0; group >= 0 && k < rows.dims[2]; ++k)
        sum += rows.values[rows.offsetOf({0, index[1], k})] *
               weights.values[weights.offsetOf({group, k, index[2]})];
    });
  }

  /// Attention's graphs reshape only to swap the last two dimensions.
  static void transpose(Tensor x, Tensor &result) {
    std::swap(x.dims[2], x.dims[3]);
    std::swap(x.strides[2], x.strides[3]);
    require(x.dims == result.dims, "this reshape is not emulated");
    forEachIndex(x.dims, [&](const Dims &index) {
      result.values[result.offsetOf(index)] = x.values[x.offsetOf(index)];
    });
  }

  /// Attention with no mask and no dropout is a single operation.
  void attend(const Described &op, Tensor &result) {
    const Tensor &q = operand(op, CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC);
    const Tensor &k = operand(op, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC);
    const Tensor &v = operand(op, CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC);
    double scale = operand(op, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC).values[0];
    const Described &statistics = *op.part(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC);
    Tensor logSums(statistics);
    forEachIndex(logSums.dims, [&](const Dims &query) {
      auto at = [&](const Tensor &tensor, int64_t position, int64_t element) {
        int64_t head = query[1] * tensor.dims[1] / q.dims[1];
        return tensor.values[tensor.offsetOf({query[0], head, position, element})];
      };
      std::vector<double> scores(v.dims[2]);
      for (int64_t key = 0; key < v.dims[2]; ++key)
        for (int64_t element = 0; element < q.dims[3]; ++element)
          scores[key] += scale * at(q, query[2], element) * at(k, key, element);
      double largest = std::ranges::max(scores);
      double sum = 0;
      for (double &score : scores)
        sum += score = std::exp(score - largest);
      logSums.values[logSums.offsetOf(query)] = static_cast<float>(largest + std::log(sum));
      for (int64_t key = 0; key < v.dims[2]; ++key)
        for (int64_t element = 0; element < v.dims[3]; ++element)
          result.values[result.offsetOf(query) + element * result.strides[3]] +=
              static_cast<float>(scores[key] / sum * at(v, key, element));
    });
    transfer(statistics, logSums, true);
  }

  void reduce(const Described &op, Tensor &result) {
    auto mode = op.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
                    ->get<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    bool adds = mode == CUDNN_REDUCE_TENSOR_ADD;
    require(adds || mode == CUDNN_REDUCE_TENSOR_MAX, "reduction ", mode, " is not emulated");
    const Tensor &x = operand(op, CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    std::ranges::fill(result.values, adds ? 0 : -HUGE_VALF);
    forEachIndex(x.dims, [&](const Dims &index) {
      float &total = result.values[result.offsetOf(index, x.dims)];
      float value = x.values[x.offsetOf(index)];
      total = adds ? total + value : std::max(total, value);
    });
  }

  /// Not cuDNN's numbers, but like them the same for the same seed. Some of its kernels round the
  /// rate.
  void draw(const Described &op, Tensor &result) const {
    auto read = [&](cudnnBackendAttributeName_t name) {
      uint64_t value = 0;
      std::memcpy(&value, resolve(bindings.at(uidOf(*op.part(name))).address, 8, 8), 8);
      return value;
    };
    std::mt19937_64 random(read(CUDNN_ATTR_OPERATION_RNG_SEED) +
                           read(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC));
    auto steps = static_cast<double>(setting("ACC_EMULATED_DROPOUT_STEPS", 16));
    auto asked = op.part(CUDNN_ATTR_OPERATION_RNG_DESC)
                     ->get<double>(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY);
    std::bernoulli_distribution keeps(std::round(asked * steps) / steps);
    forEachIndex(result.dims,
                 [&](const Dims &index) { result.values[result.offsetOf(index)] = keeps(random); });
  }

  /// `result` is one of the three, and each of its terms is a product of the other two.
  static void convolve(const Described &window, Tensor &x, Tensor &w, Tensor &y, Tensor &result) {
    require(window.get<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
                CUDNN_CROSS_CORRELATION,
            "flipped filters are not emulated");
    Dims steps = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    Dims dilations = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    Dims padding = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    int64_t inputs = w.dims[1];
    int64_t outputs = w.dims[0] / (x.dims[1] / inputs); // Both of one group.
    Dims places = y.dims;
    places[1] = 1;
    Dims taps = w.dims;
    taps[0] = taps[1] = 1;
    std::vector<double> sums(result.values.size());
    forEachIndex(places, [&](const Dims &place) {
      Dims source = place;
      forEachIndex(taps, [&](const Dims &tap) {
        for (size_t dim = 2; dim < source.size(); ++dim) {
          source[dim] =
              place[dim] * steps[dim - 2] + tap[dim] * dilations[dim - 2] - padding[dim - 2];
          if (source[dim] < 0 || source[dim] >= x.dims[dim])
            return;
        }
        int64_t firstX = x.offsetOf(source);
        int64_t firstW = w.offsetOf(tap);
        for (int64_t output = 0; output < w.dims[0]; ++output) {
          int64_t atY = y.offsetOf(place) + output * y.strides[1];
          for (int64_t input = 0; input < inputs; ++input) {
            int64_t atX = firstX + (output / outputs * inputs + input) * x.strides[1];
            int64_t atW = firstW + output * w.strides[0] + input * w.strides[1];
            if (&result == &y)
              sums[atY] += double{x.values[atX]} * w.values[atW];
            else if (&result == &x)
              sums[atX] += double{y.values[atY]} * w.values[atW];
            else
              sums[atW] += double{y.values[atY]} * x.values[atX];
          }
        }
      });
    });
    result.values.assign(sums.begin(), sums.end());
    if (isBroken("convolution"))
      result.values.back() += 1;
  }

  const std::map<int64_t, Binding> &bindings;
  /// With a bias and no lengths or limits, Hopper's backward kernel gives the spare half of a tile
  /// a score of 0.
  bool scoresSpareKeys;
  /// Both by UID.
  std::map<int64_t, const Described *> producers;
  std::map<int64_t, Tensor> tensors;
};

} // namespace

void checkGraph(const Described &graph, const std::map<int64_t, Binding> &bindings) {
  for (const std::shared_ptr<Described> &op : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const Described &result = resultOf(*op);
    bool attends = op->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR ||
                   op->kind == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR;
    require(!attends || result.get<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS) <= UINT16_MAX,
            "attention has more rows than a grid can");
    // The seed of dropout is read as one number.
    for (const auto &[name, parts] : op->parts)
      if (const Described &tensor = *parts.at(0);
          tensor.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR && isInMemory(tensor) &&
          op->kind != CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR)
        resolve(bindings.at(uidOf(tensor)).address, 1,
                tensor.get<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT));
    if (isInMemory(result))
      for (auto [uid, other] : bindings)
        require(uid == uidOf(result) || other.address != bindings.at(uidOf(result)).address,
                "a result of cuDNN overlaps another tensor");
  }
}

void computeGraph(const Described &graph, const std::map<int64_t, Binding> &bindings) {
  Computation(graph, bindings).run();
}

} // namespace acc::emulator
