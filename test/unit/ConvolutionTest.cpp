#include "Fixtures.h"
#include "cpu/Convolutions.h"
#include "cpu/Threads.h"
#include "cpu/Winograd.h"

#include <array>
#include <cmath>

namespace acc::test {
namespace {

using namespace program;
using namespace runtime;

/// The input, the filter and the output.
using Tensors = std::array<std::vector<float>, 3>;

Convolution convolution(Shape input, Shape filter, Shape strides, Shape dilations, Shape padding) {
  Shape output{input[0], filter[0]};
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    int64_t reach = (filter[dim + 2] - 1) * dilations[dim] + 1;
    output.push_back((input[dim + 2] + 2 * padding[dim] - reach) / strides[dim] + 1);
  }
  return {.groups = filter[1] == 0 ? 1 : input[1] / filter[1],
          .inputShape = input,
          .filterShape = filter,
          .outputShape = output,
          .strides = strides,
          .dilations = dilations,
          .padding = padding};
}

/// Where an output element and a filter element meet in the input, unless that is in the padding.
std::optional<int64_t> meetingPoint(const Convolution &op, int64_t output, int64_t filter) {
  int64_t position = 0;
  int64_t stride = 1;
  for (size_t dim = op.inputShape.size() - 1; dim >= 2; --dim) {
    int64_t index = output % op.outputShape[dim] * op.strides[dim - 2] +
                    filter % op.filterShape[dim] * op.dilations[dim - 2] - op.padding[dim - 2];
    if (index < 0 || index >= op.inputShape[dim])
      return std::nullopt;
    position += index * stride;
    stride *= op.inputShape[dim];
    output /= op.outputShape[dim];
    filter /= op.filterShape[dim];
  }
  int64_t features = op.filterShape[0];
  int64_t group = output % features / (features / op.groups);
  int64_t channel = group * op.filterShape[1] + filter % op.filterShape[1];
  return position + (output / features * op.inputShape[1] + channel) * stride;
}

/// Each of the three tensors, as the other two give it.
Tensors byPlainLoops(const Convolution &op, const Tensors &given) {
  const auto &[x, w, y] = given;
  Tensors sums{std::vector<float>(x.size()), std::vector<float>(w.size()),
               std::vector<float>(y.size())};
  int64_t features = op.filterShape[0];
  int64_t taps = std::ssize(w) / features;
  int64_t space = denseStrides(op.outputShape)[1];
  for (int64_t output = 0; output < std::ssize(y); ++output) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t filter = output / space % features * taps + tap;
      if (std::optional<int64_t> input = meetingPoint(op, output, filter)) {
        sums[0][*input] += w[filter] * y[output];
        sums[1][filter] += x[*input] * y[output];
        sums[2][output] += x[*input] * w[filter];
      }
    }
  }
  return sums;
}

/// The elements of a tensor that lies in row-major order, as they lie with its channels last.
std::vector<float> withChannelsLast(const std::vector<float> &tensor, const Shape &shape) {
  std::vector<float> moved(tensor.size());
  int64_t space = denseStrides(shape)[1];
  for (int64_t from = 0; from < std::ssize(tensor); ++from) {
    int64_t pixel = from / space / shape[1] * space + from % space;
    moved[pixel * shape[1] + from / space % shape[1]] = tensor[from];
  }
  return moved;
}

Tensors arranged(const Convolution &op, Tensors tensors) {
  if (!op.channelsLast)
    return tensors;
  return {withChannelsLast(tensors[0], op.inputShape), withChannelsLast(tensors[1], op.filterShape),
          withChannelsLast(tensors[2], op.outputShape)};
}

std::vector<float> computed(cpu::Convolutions &library, Convolution op, Tensors given, int part) {
  std::ranges::fill(given.at(part), NAN);
  Arena arena;
  op.computed = static_cast<ConvolutionPart>(part);
  op.input = arena.add(given[0]);
  op.filter = arena.add(given[1]);
  op.output = arena.add(given[2]);
  library.run(op, arena.data());
  return arena.read(op.resultAddress(), std::ssize(given.at(part)));
}

TEST(Convolution, AgreesWithPlainLoopsAndRepeats) {
  cpu::useThreads(2);
  // One library for all, so that each finds the scratch memory as another left it.
  cpu::Convolutions library;
  for (Convolution op : {
           convolution({2, 3, 11}, {5, 3, 3}, {2}, {2}, {1}),
           convolution({3, 3, 12, 9}, {20, 3, 7, 7}, {2, 2}, {1, 1}, {3, 3}),
           convolution({2, 17, 6, 5}, {19, 17, 3, 3}, {1, 1}, {1, 1}, {1, 1}),
           convolution({2, 32, 6, 6}, {16, 32, 1, 1}, {2, 2}, {1, 1}, {0, 0}),
           convolution({2, 6, 8, 7}, {9, 2, 3, 2}, {3, 1}, {1, 3}, {0, 2}),   // Groups.
           convolution({2, 18, 7, 7}, {18, 1, 3, 3}, {2, 2}, {1, 1}, {1, 1}), // Depthwise.
           convolution({2, 4, 7, 7}, {8, 1, 3, 3}, {1, 1}, {2, 2}, {2, 2}),
           convolution({1, 16, 3, 3}, {16, 16, 2, 2}, {1, 2}, {1, 1}, {3, 4}), // Mostly padding.
           convolution({2, 16, 9, 9}, {16, 16, 2, 2}, {4, 4}, {1, 1}, {0, 0}), // Unread input.
           convolution({2, 4, 4, 5, 6}, {6, 2, 2, 3, 3}, {1, 2, 1}, {2, 1, 1}, {1, 0, 1}),
           convolution({0, 3, 5}, {2, 3, 3}, {1}, {1}, {0}),
           convolution({2, 0, 5}, {2, 0, 3}, {1}, {1}, {0}),
       }) {
    Tensors given{randomFloats(elementCount(op.inputShape), 1),
                  randomFloats(elementCount(op.filterShape), 2),
                  randomFloats(elementCount(op.outputShape), 3)};
    Tensors wanted = byPlainLoops(op, given);
    for (bool channelsLast : {false, true}) {
      op.channelsLast = channelsLast;
      for (int part = 0; part < 3; ++part) {
        SCOPED_TRACE(text("part ", part, " of ", formatShape(op.inputShape), ", channels last ",
                          channelsLast));
        std::vector<float> result = computed(library, op, arranged(op, given), part);
        EXPECT_THAT(result,
                    testing::Pointwise(testing::FloatNear(5e-5F), arranged(op, wanted).at(part)));
        EXPECT_EQ(computed(library, op, arranged(op, given), part), result);
      }
    }
  }
}

/// oneDNN is the reference here, since plain loops would take long on this many channels.
TEST(Convolution, WinogradAgreesWithTheDirectWayAndRepeats) {
  cpu::Convolutions library;
  for (int threads : {1, 3}) {
    cpu::useThreads(threads);
    for (Convolution op : {
             convolution({4, 32, 15, 18}, {40, 32, 3, 3}, {1, 1}, {1, 1}, {1, 1}),
             convolution({8, 136, 6, 5}, {144, 136, 3, 3}, {1, 1}, {1, 1}, {0, 1}),
             convolution({3, 48, 3, 5}, {32, 48, 3, 3}, {1, 1}, {1, 1}, {3, 2}),
         }) {
      Tensors given{randomFloats(elementCount(op.inputShape), 1),
                    randomFloats(elementCount(op.filterShape), 2),
                    randomFloats(elementCount(op.outputShape), 3)};
      Tensors wanted;
      for (int part = 0; part < 3; ++part)
        wanted.at(part) = computed(library, op, given, part);
      op.channelsLast = true;
      ASSERT_TRUE(cpu::suitsWinograd(op));
      given = arranged(op, given);
      wanted = arranged(op, wanted);
      for (int part = 0; part < 3; ++part) {
        SCOPED_TRACE(text("part ", part, " of ", formatShape(op.inputShape)));
        std::vector<float> result = computed(library, op, given, part);
        float bound = 4e-6F * std::ranges::max(wanted.at(part));
        EXPECT_TRUE(std::ranges::equal(result, wanted.at(part),
                                       [&](float a, float b) { return std::abs(a - b) < bound; }));
        EXPECT_EQ(computed(library, op, given, part), result);
      }
    }
  }
}

} // namespace
} // namespace acc::test
