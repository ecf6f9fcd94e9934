// The fields of a program's structs, for cereal and for the search of addresses.
#pragma once

#include "acc/Program/Program.h"

namespace acc::program {

// The binding does not compile unless it names every field, so none can be forgotten.
#define ACC_FIELDS(Type, ...)                                                                      \
  template <typename Archive>                                                                      \
  void serialize(Archive &archive, std::type_identity_t<Type> &value) {                            \
    auto &[__VA_ARGS__] = value;                                                                   \
    archive(__VA_ARGS__);                                                                          \
  }

ACC_FIELDS(Address, space, buffer, offset)
ACC_FIELDS(MeshAxis, name, size)
ACC_FIELDS(Split, axis, dim, tile)
ACC_FIELDS(State, name, type, shape, splits, init, saved, aliases, view, stage, isOffloaded,
           address)
ACC_FIELDS(IndexRange, least, limit, ignored, subject)
ACC_FIELDS(Input, name, type, rowShape, dimNames, fallback, ranges, offset, localRows, splits)
ACC_FIELDS(BatchLayout, rows, microBatches, microRows, localRows, splits, whyNoShortBatch,
           whyNoBatch)
ACC_FIELDS(Scalar, name, type, offset, count)
ACC_FIELDS(Output, name, type, shape, perRow, offset)
ACC_FIELDS(Constant, offset, bytes)
ACC_FIELDS(Kernel, name, code, entry, blocks, threads, instances)
ACC_FIELDS(Launch, kernel, arguments)
ACC_FIELDS(Copy, from, to, bytes, fromStride, toStride)
ACC_FIELDS(Matrices, address, transposed, leading, batchStride)
ACC_FIELDS(Matmul::Fp8, rhsType, lhsScale, rhsScale)
ACC_FIELDS(Matmul, batch, m, n, k, operandType, resultType, lhs, rhs, result, bias, addend, fp8)
ACC_FIELDS(GroupedMatmul, groups, rows, k, n, operandType, resultType, sumsRows, transposed, lhs,
           rhs, result, starts)
ACC_FIELDS(Convolution, computed, operandType, resultType, groups, inputShape, filterShape,
           outputShape, strides, dilations, padding, input, filter, output, channelsLast)
ACC_FIELDS(Strided, address, strides)
ACC_FIELDS(Attention::Limits, first, last, ranks)
ACC_FIELDS(Attention::Gradient, output, q, k, v, qStrides, kStrides, vStrides)
ACC_FIELDS(Attention, batch, heads, keyHeads, queries, keys, width, type, scale, causal, q, k, v,
           output, bias, statistics, dropout, dropoutKeys, limits, gradient)
ACC_FIELDS(Collective, kind, reduction, axis, type, count, from, to, id, peer)
ACC_FIELDS(HostCopy, toHost, device, host, bytes, id)
ACC_FIELDS(Await, id, ofHostCopy)
ACC_FIELDS(Computation::Tensor, name, type, shape, address)
ACC_FIELDS(Computation, stablehlo, arguments, results)
ACC_FIELDS(Repeat, count, body)
ACC_FIELDS(Instruction, action, source, bytes, flops, workspace)
ACC_FIELDS(Region, offset, bytes)
ACC_FIELDS(EarlyResults, count, bytes, instructions)
ACC_FIELDS(Function, arenaBytes, hostBytes, state, feed, fetch, constants, batch, inputs, scalars,
           results, outputs, kernels, instructions, skippedSteps, early)
ACC_FIELDS(KernelSample::Tensor, type, count)
ACC_FIELDS(KernelSample, onGpu, onCpu, inputs, results)
ACC_FIELDS(Program, target, arch, plugin, strategy, optimizer, loss, mesh, offloadFolder, dims,
           state, train, evaluate, predict, prepare, laterStages, samples, guessedLoss,
           hasMicroStatistics)

#undef ACC_FIELDS

} // namespace acc::program
