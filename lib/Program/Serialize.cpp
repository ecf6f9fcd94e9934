// A serialized Program is a magic number, the format's version, a checksum, and then the fields.
#include "Archive.h"
#include "acc/Program/Program.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"

namespace acc::program {

/// "acc-prog".
constexpr uint64_t magic = 0x676f72702d636361;
/// Raise it whenever the fields below, or their meaning, change.
constexpr uint32_t formatVersion = 1;

// The binding does not compile unless it names every field, so none can be forgotten.
#define ACC_FIELDS(Type, ...)                                                                      \
  template <typename Archive>                                                                      \
  static void fields(Archive &archive, std::type_identity_t<Type> &value) {                        \
    auto &[__VA_ARGS__] = value;                                                                   \
    archive(__VA_ARGS__);                                                                          \
  }

ACC_FIELDS(MeshAxis, name, size)
ACC_FIELDS(Split, axis, dim, tile)
ACC_FIELDS(State, name, type, shape, splits, offset, init, saved, aliases)
ACC_FIELDS(IndexRange, least, limit, ignored, subject)
ACC_FIELDS(Input, name, type, rowShape, dimNames, fallback, ranges, offset)
ACC_FIELDS(BatchLayout, rows, microBatches, microRows, localRows, splits, whyNoShortBatch,
           whyNoBatch)
ACC_FIELDS(Scalar, name, type, offset)
ACC_FIELDS(Output, name, type, shape, perRow, offset)
ACC_FIELDS(Constant, offset, bytes)
ACC_FIELDS(Kernel, name, code, entry, blocks, threads)
ACC_FIELDS(Launch, kernel, arguments)
ACC_FIELDS(Copy, from, to, bytes)
ACC_FIELDS(Matrices, offset, transposed, leading, batchStride)
ACC_FIELDS(Matmul, batch, m, n, k, operandType, resultType, lhs, rhs, result)
ACC_FIELDS(Convolution, computed, operandType, resultType, groups, inputShape, filterShape,
           outputShape, strides, dilations, padding, input, filter, output)
ACC_FIELDS(Strided, offset, strides)
ACC_FIELDS(Attention::Gradient, output, q, k, v)
ACC_FIELDS(Attention, batch, heads, keyHeads, queries, keys, width, type, scale, causal, q, k, v,
           output, bias, statistics, dropout, dropoutKeys, gradient)
ACC_FIELDS(Collective, kind, reduction, axis, type, count, from, to, id)
ACC_FIELDS(Await, id)
ACC_FIELDS(Repeat, count, body)
ACC_FIELDS(Instruction, action, source)
ACC_FIELDS(Region, offset, bytes)
ACC_FIELDS(Function, arenaBytes, feed, fetch, constants, batch, inputs, scalars, results, outputs,
           kernels, instructions)
ACC_FIELDS(Program, target, arch, strategy, optimizer, loss, mesh, dims, state, train, evaluate,
           predict)

#undef ACC_FIELDS

std::string serialize(const Program &program) {
  Encoder body;
  body(program);
  Encoder header;
  header(magic, formatVersion, hashBytes(body.bytes()));
  return header.bytes() + body.bytes();
}

Program deserialize(std::string_view bytes) {
  Decoder decoder(bytes, "the compiled program is damaged; compile the model again");
  uint64_t foundMagic = 0;
  uint32_t version = 0;
  uint64_t checksum = 0;
  decoder(foundMagic, version, checksum);
  decoder.require(foundMagic == magic);
  if (version != formatVersion)
    throw InputError(text("the compiled program has format ", version, ", and this runtime reads ",
                          "format ", formatVersion, "; compile the model again"));
  decoder.require(checksum == hashBytes(decoder.remaining()));
  Program program;
  decoder(program);
  return program;
}

} // namespace acc::program
