#include "cpu/Convolutions.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "cpu/Matmul.h"
#include "cpu/Winograd.h"
#include "device/ConvolutionStrides.h"

#include <algorithm>
#include <array>
#include <dnnl.hpp>
#include <dnnl_debug.h>
#include <tuple>

namespace acc::runtime::cpu {
namespace {

using program::Convolution;
using program::ConvolutionPart;
using program::Shape;
using Layout = dnnl::memory::desc;

/// Something of the input, the filter and the output, in the order of ConvolutionPart.
template <typename T>
using ByPart = std::array<T, 3>;

size_t computedPart(const Convolution &op) { return static_cast<size_t>(op.computed); }

/// All that a plan depends on.
auto problemOf(const Convolution &op) {
  return std::tuple(op.computed, op.groups, op.inputShape, op.filterShape, op.outputShape,
                    op.strides, op.dilations, op.padding, op.channelsLast);
}

/// oneDNN gives a filter's groups a dimension of their own.
ByPart<Shape> shapesOf(const Convolution &op) {
  Shape filter = op.filterShape;
  if (op.groups > 1) {
    filter[0] /= op.groups;
    filter.insert(filter.begin(), op.groups);
  }
  return {op.inputShape, filter, op.outputShape};
}

/// The three tensors as they lie in the arena.
ByPart<Layout> storedLayouts(const Convolution &op) {
  ByPart<Layout> layouts;
  for (size_t part = 0; const Shape &shape : shapesOf(op)) {
    Shape strides = stridesOf(op, static_cast<ConvolutionPart>(part));
    if (shape.size() > strides.size())
      strides.insert(strides.begin(), shape[1] * strides[0]);
    layouts.at(part++) = {shape, dnnl::memory::data_type::f32, strides};
  }
  return layouts;
}

/// A primitive in the layouts that oneDNN prefers, and the numbers by which it knows its tensors.
struct Choice {
  dnnl::primitive primitive;
  ByPart<Layout> layouts;
  ByPart<int> roles;
};

Choice choose(const Convolution &op, const dnnl::engine &engine) {
  auto anyLayout = [shapes = shapesOf(op)](size_t part) {
    return Layout(shapes.at(part), dnnl::memory::data_type::f32, dnnl::memory::format_tag::any);
  };
  Shape gaps = op.dilations;
  for (int64_t &gap : gaps)
    --gap;
  // Winograd's algorithm, which oneDNN might otherwise take, loses digits.
  auto algorithm = dnnl::algorithm::convolution_direct;
  using Forward = dnnl::convolution_forward;
  Forward::primitive_desc forward(engine, dnnl::prop_kind::forward_training, algorithm,
                                  anyLayout(0), anyLayout(1), anyLayout(2), op.strides, gaps,
                                  op.padding, op.padding);
  auto backward = std::tuple(engine, algorithm, anyLayout(0), anyLayout(1), anyLayout(2),
                             op.strides, gaps, op.padding, op.padding, forward);
  if (op.computed == ConvolutionPart::Output)
    return {Forward(forward),
            {forward.src_desc(), forward.weights_desc(), forward.dst_desc()},
            {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
  if (op.computed == ConvolutionPart::Input) {
    using Backward = dnnl::convolution_backward_data;
    auto chosen = std::make_from_tuple<Backward::primitive_desc>(backward);
    return {Backward(chosen),
            {chosen.diff_src_desc(), chosen.weights_desc(), chosen.diff_dst_desc()},
            {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST}};
  }
  using Backward = dnnl::convolution_backward_weights;
  auto chosen = std::make_from_tuple<Backward::primitive_desc>(backward);
  return {Backward(chosen),
          {chosen.src_desc(), chosen.diff_weights_desc(), chosen.diff_dst_desc()},
          {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST}};
}

/// One tensor as it lies in the arena, and as the primitive sees it.
struct Tensor {
  dnnl::memory stored, seen;
  /// Set if the two differ. Then `seen` lies at `scratchOffset`.
  dnnl::reorder reorder;
  size_t scratchOffset = 0;
};

class Plan {
public:
  Plan(const Convolution &op, const dnnl::engine &engine) {
    constexpr size_t cacheLine = 64;
    Choice choice = choose(op, engine);
    primitive = choice.primitive;
    for (size_t part = 0; Tensor &tensor : tensors) {
      Layout stored = storedLayouts(op).at(part);
      const Layout &seen = choice.layouts.at(part);
      tensor.stored = tensor.seen = dnnl::memory(stored, engine, DNNL_MEMORY_NONE);
      if (seen != stored) {
        tensor.seen = dnnl::memory(seen, engine, DNNL_MEMORY_NONE);
        tensor.reorder = part == computedPart(op) ? dnnl::reorder(tensor.seen, tensor.stored)
                                                  : dnnl::reorder(tensor.stored, tensor.seen);
        tensor.scratchOffset = scratchSize;
        scratchSize += (seen.get_size() + cacheLine - 1) / cacheLine * cacheLine;
      }
      arguments[choice.roles.at(part++)] = tensor.seen;
    }
  }

  size_t scratchBytes() const { return scratchSize; }

  void run(const Convolution &op, std::byte *arena, std::byte *scratch, dnnl::stream &stream) {
    ByPart<program::Address> addresses{op.input, op.filter, op.output};
    Tensor &result = tensors.at(computedPart(op));
    for (size_t part = 0; Tensor &tensor : tensors) {
      tensor.stored.set_data_handle(arena + addresses.at(part++));
      if (!tensor.reorder)
        continue;
      tensor.seen.set_data_handle(scratch + tensor.scratchOffset);
      if (&tensor != &result)
        tensor.reorder.execute(stream, tensor.stored, tensor.seen);
    }
    primitive.execute(stream, arguments);
    if (result.reorder)
      result.reorder.execute(stream, result.seen, result.stored);
    stream.wait();
  }

private:
  dnnl::primitive primitive;
  ByPart<Tensor> tensors;
  std::unordered_map<int, dnnl::memory> arguments;
  size_t scratchSize = 0;
};

} // namespace

class Convolutions::Library {
public:
  void run(const Convolution &op, std::byte *arena, Scratch &scratch) {
    Plan &plan = plans.try_emplace(problemOf(op), op, engine).first->second;
    plan.run(op, arena, scratch.atLeast(plan.scratchBytes()), stream);
  }

private:
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<decltype(problemOf({})), Plan> plans;
};

Convolutions::Convolutions() = default;
Convolutions::~Convolutions() = default;

void Convolutions::run(const Convolution &convolution, std::byte *arena) {
  if (convolution.operandType != program::DType::F32 ||
      convolution.resultType != program::DType::F32)
    throw RunError("the CPU convolves float32 tensors only");
  if (convolution.hasNoTerms()) {
    std::fill_n(floatsAt(arena, convolution.resultAddress()),
                program::elementCount(convolution.resultShape()), 0.0F);
    return;
  }
  if (suitsWinograd(convolution)) {
    convolveByWinograd(convolution, arena, scratch);
    return;
  }
  try {
    if (!library)
      library = std::make_unique<Library>();
    library->run(convolution, arena, scratch);
  } catch (const dnnl::error &error) {
    throw RunError(text("oneDNN failed on a convolution of ", formatShape(convolution.inputShape),
                        " with ", formatShape(convolution.filterShape), ": ", error.what(), " (",
                        dnnl_status2str(error.status), ')'));
  }
}

} // namespace acc::runtime::cpu
