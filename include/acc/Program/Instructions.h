// What a compiled function does: its kernels, library calls and collectives.
#pragma once

#include "acc/Program/Address.h"

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace acc::program {

using Shape = std::vector<int64_t>;

/// In the arena.
struct Region {
  Offset offset = 0;
  int64_t bytes = 0;
};

/// A Bool takes one byte, 0 or 1.
enum class DType : uint8_t { Bool, I32, I64, F16, BF16, F32, F8E4M3, F8E5M2, F64 };

int64_t byteSize(DType type);
/// As NumPy and PyTorch spell it: "float32".
std::string_view name(DType type);
int64_t elementCount(const Shape &shape);
/// The strides of a row-major tensor.
Shape denseStrides(const Shape &shape);

/// On the CPU, `code` is position-independent machine code with its constants, needing no
/// relocation or library and 64-byte alignment. At `entry` is a `CpuKernel`; calling it for each
/// task in [0, tasks), in any order and on any threads, does the work. Any count of tasks up to
/// `blocks` gives the same bits; more would not pay.
///
/// On CUDA, `code` is PTX with one kernel, called `name`, that takes a pointer per argument and
/// runs on `blocks` blocks of `threads` threads.
struct Kernel {
  std::string name;
  std::vector<uint8_t> code;
  int64_t entry = 0;
  int64_t blocks = 1;
  int64_t threads = 1;
  /// On CUDA, if above 1: a launch has that many sets of arguments, all passed by value in one
  /// array, and the blocks at y = i of the grid work on set i.
  int64_t instances = 1;
};

/// How a kernel divides its work: "rows" for the kernel rows_7.
inline std::string kindOf(const Kernel &kernel) {
  return kernel.name.substr(0, kernel.name.find('_'));
}

using CpuKernel = void (*)(void *const *arguments, int64_t task, int64_t tasks);

struct Launch {
  int64_t kernel = 0;
  std::vector<Address> arguments;
};

struct Copy {
  Address from;
  Address to;
  int64_t bytes = 0;
  /// How far each moves on with each turn of the innermost `Repeat`.
  int64_t fromStride = 0, toStride = 0;
};

/// A batch of matrices, stored by rows, or by columns if `transposed`. `leading` is the stride
/// between those rows or columns.
struct Matrices {
  Address address;
  bool transposed = false;
  int64_t leading = 0;
  int64_t batchStride = 0;
};

/// result[batch, m, n] = lhs[batch, m, k] rhs[batch, k, n] + bias[n] + addend[batch, m, n], summed
/// in fp32. The result is dense. CPU programs use F32 only.
struct Matmul {
  int64_t batch = 1, m = 1, n = 1, k = 1;
  DType operandType = DType::F32;
  DType resultType = DType::F32;
  Matrices lhs, rhs;
  Address result;
  /// Dense, and of `resultType`. The addend may be the result itself.
  std::optional<Address> bias, addend;

  /// On CUDA: the type of `rhs`, which may be the other fp8, and an F32 that multiplies each.
  struct Fp8 {
    DType rhsType = DType::F8E4M3;
    Address lhsScale, rhsScale;
  };
  /// Set if `operandType` is an fp8. Then `lhs` is stored by rows, and `rhs` by columns.
  std::optional<Fp8> fp8;
};

/// A product for each group of adjacent rows. Group g is the rows from `starts[g]` up to the next
/// group, or to the end. The rows before the first group are neither read nor written. All tensors
/// are dense, and CPU programs use F32 only.
struct GroupedMatmul {
  int64_t groups = 1, rows = 1, k = 1, n = 1;
  DType operandType = DType::F32;
  DType resultType = DType::F32;
  /// result[groups, k, n] = lhs[rows, k]' rhs[rows, n], in place of
  /// result[rows, n] = lhs[rows, k] rhs[groups, k, n].
  bool sumsRows = false;
  /// `rhs` is [groups, n, k], as it always is on CUDA.
  bool transposed = false;
  Address lhs, rhs, result;
  /// I32 [groups].
  Address starts;

  int64_t rhsCount() const { return (sumsRows ? rows : groups * k) * n; }
  int64_t resultCount() const { return (sumsRows ? groups * k : rows) * n; }
};

enum class ConvolutionPart : uint8_t { Input, Filter, Output };

/// Computes one of a convolution's three tensors from the other two: the output, or the gradient
/// of the input or of the filter. Sums are in fp32. CPU programs use F32 only, CUDA programs F32
/// (without TF32), F16 or BF16, and `resultType` equals `operandType`.
struct Convolution {
  ConvolutionPart computed = ConvolutionPart::Output;
  DType operandType = DType::F32;
  DType resultType = DType::F32;
  int64_t groups = 1;
  /// Dense [batch, channels, space...], [features, channels / groups, window...] and
  /// [batch, features, space...], with 1 to 3 dimensions of space.
  Shape inputShape, filterShape, outputShape;
  /// For each dimension of space. The padding is on both sides.
  Shape strides, dilations, padding;
  Address input, filter, output;
  /// If set, dimension 1 of each of the three tensors lies innermost in memory. The shapes above
  /// keep their order.
  bool channelsLast = false;

  const Shape &resultShape() const;
  Address resultAddress() const;
  /// Whether a tensor is empty, which leaves the result all zeros.
  bool hasNoTerms() const;
};

/// A tensor of rank 4. The last stride is 1; a zero stride repeats the dimension.
struct Strided {
  Address address;
  Shape strides;
};

/// The lowest float16. It masks a key out, and cuDNN's softmax still computes exactly with it.
inline constexpr float lowestBias = -65504;

/// softmax(scale * q k' + bias) v, and with `gradient`, its backward pass. CPU programs use F32
/// only, CUDA programs BF16 or F16 only.
struct Attention {
  /// Query head h reads key head h / (heads / keyHeads).
  int64_t batch = 1, heads = 1, keyHeads = 1, queries = 1, keys = 1, width = 1;
  DType type = DType::F32;
  float scale = 1;
  /// Query i sees keys up to i. Set only when queries == keys.
  bool causal = false;
  /// [batch, queries, heads, width], and [batch, keys, keyHeads, width] for k and v.
  Strided q, k, v, output;
  /// [batch, heads, queries, keys]. On the CPU, a query whose keys are all at -infinity gives
  /// zeros. On CUDA, each query sees a key with a bias of 0, and none is below `lowestBias`.
  std::optional<Strided> bias;
  /// Dense F32 [batch, heads, queries]: written forward and read backward, by the back end alone.
  Address statistics;
  /// If positive, `dropoutKeys` is dense I64 [batch, heads], and probability (i, j) is dropped when
  /// `uniform(key, i * countersPerQuery + j) < dropout` (Random.h). cuDNN seeds its own generator
  /// with the first key instead.
  float dropout = 0;
  Address dropoutKeys;

  /// Dense I32 [batch, queries], and [batch, keys] for `ranks`. A query sees the keys whose ranks
  /// lie in [first, last]. One that sees none gives zeros on the CPU. On CUDA it gives any finite
  /// numbers, and statistics near `lowestBias`.
  struct Limits {
    Address first, last, ranks;
  };
  std::optional<Limits> limits;

  struct Gradient {
    Strided output;
    /// In the shapes of q, k and v.
    Address q, k, v;
    /// Each is empty for a dense tensor, or else as in `Strided`.
    Shape qStrides, kStrides, vStrides;
  };
  /// If set, `Attention::output` and `statistics` are read, not written.
  std::optional<Gradient> gradient;

  /// Where `gradient` puts each, with its strides filled in.
  Strided queryGradient() const;
  Strided keyGradient() const;
  Strided valueGradient() const;
};

enum class CollectiveKind : uint8_t {
  AllReduce,
  AllGather,
  ReduceScatter,
  Send,
  Receive,
  AllToAll
};
enum class Reduction : uint8_t { Sum, Max, Min, Product };

/// Starts on the communication stream once all earlier instructions of the compute stream are done.
/// Collectives run in the order they start. `count` is the elements of the smaller of `from` and
/// `to`. Only an all-reduce may have `from == to`; otherwise `from` is left unchanged. Reductions
/// are of F32, F64, I32 or I64.
///
/// An all-to-all sends part p of `from` to position p, and receives part p of `to` from there.
/// A send reads `from` and a receive writes `to`. Either may wait until `peer` starts the other.
/// So they have a stream and an order of their own, and hold up no other collective.
struct Collective {
  CollectiveKind kind = CollectiveKind::AllReduce;
  Reduction reduction = Reduction::Sum;
  int64_t axis = 0;
  DType type = DType::F32;
  int64_t count = 0;
  Address from;
  Address to;
  /// Numbers the function's collectives from 0.
  int64_t id = 0;
  /// A position along the axis.
  int64_t peer = 0;

  bool isTransfer() const {
    return kind == CollectiveKind::Send || kind == CollectiveKind::Receive;
  }
};

/// Copies offloaded state into the arena, or back. Like a collective, it starts on a stream of its
/// own once all earlier instructions of the compute stream are done, and is numbered among them.
struct HostCopy {
  bool toHost = false;
  Address device, host;
  int64_t bytes = 0;
  int64_t id = 0;
};

/// Holds the compute stream until a collective or a host copy is done. Each is awaited in the list
/// that starts it.
struct Await {
  int64_t id = 0;
  bool ofHostCopy = false;
};

/// A whole function, for a compiler beyond acc's. It is a StableHLO module whose `main` runs on
/// every rank at once, as replica `rank`. It keeps its own temporaries.
struct Computation {
  struct Tensor {
    /// For messages.
    std::string name;
    DType type = DType::F32;
    Shape shape;
    Address address;

    int64_t bytes() const { return elementCount(shape) * byteSize(type); }
  };

  std::string stablehlo;
  /// Those of `main`. An argument at the address of a result is donated to it.
  std::vector<Tensor> arguments, results;
};

struct Instruction;

struct Repeat {
  int64_t count = 0;
  std::vector<Instruction> body;
};

struct Instruction {
  std::variant<Launch, Copy, Matmul, GroupedMatmul, Convolution, Attention, Collective, Await,
               Repeat, HostCopy, Computation>
      action;
  /// The source node, for errors and profiles.
  std::string source;
  /// For profiles: the bytes that it reads and writes, and its arithmetic. A repeat has none.
  int64_t bytes = 0, flops = 0;
  /// Scratch memory for a library call on CUDA, which holds anything before and after.
  Region workspace;
};

/// Whether it is a product, a convolution or attention.
inline bool callsLibrary(const Instruction &instruction) {
  return std::holds_alternative<Matmul>(instruction.action) ||
         std::holds_alternative<GroupedMatmul>(instruction.action) ||
         std::holds_alternative<Convolution>(instruction.action) ||
         std::holds_alternative<Attention>(instruction.action);
}

/// Visits each instruction that is not a repeat, once.
void forEachInstruction(const std::vector<Instruction> &instructions, const auto &visit) {
  for (const Instruction &instruction : instructions) {
    if (const auto *repeat = std::get_if<Repeat>(&instruction.action))
      forEachInstruction(repeat->body, visit);
    else
      visit(instruction);
  }
}

} // namespace acc::program
