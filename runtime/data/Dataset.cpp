#include "data/Dataset.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>
#include <cstring>

namespace acc::runtime {

using program::DType;
using program::Input;

namespace {

/// Larger arrays are checked as their batches load, so that a huge corpus starts at once.
constexpr int64_t mostElementsToScan = 1 << 27;

std::string_view dimName(const Input &input, size_t dim) {
  return dim < input.dimNames.size() ? input.dimNames[dim] : std::string_view();
}

/// "int64 [rows, sequence]".
std::string describe(const Input &input) {
  std::vector<std::string> sizes{"rows"};
  for (size_t dim = 0; dim < input.rowShape.size(); ++dim)
    sizes.push_back(dimName(input, dim).empty() ? text(input.rowShape[dim]) : input.dimNames[dim]);
  return text(program::name(input.type), " [", join(sizes, ", "), ']');
}

InputError mismatch(const Array &array, const Input &input) {
  return InputError(text(array.label, " is ", traits(array.element).name, ' ',
                         formatShape(array.shape), ", but the input '", input.name, "' needs ",
                         describe(input)));
}

template <typename Integer>
void checkIndices(const Array &array, const Input &input, int64_t row, const std::byte *values) {
  int64_t count = program::elementCount(input.rowShape);
  for (const program::IndexRange &range : input.ranges) {
    for (int64_t i = 0; i < count; ++i) {
      Integer value = 0;
      std::memcpy(&value, values + i * sizeof value, sizeof value);
      if ((value < range.least || value >= range.limit) && range.ignored != value)
        throw InputError(text(array.label, " holds ", value, " in row ", row, ", outside ",
                              range.subject, ": expected ", range.least, " to ", range.limit - 1,
                              range.ignored ? text(", or ", *range.ignored) : ""));
    }
  }
}

class FileDataset final : public Dataset {
public:
  FileDataset(const std::string &source, const ArrayFile &file, std::span<const Input> inputs) {
    if (inputs.empty())
      throw InputError("the program has no inputs to read; use --data synthetic");
    std::vector<std::string> missing;
    for (const Input &input : inputs) {
      bool standsIn = !file.contains(input.name) && !input.fallback.empty();
      const std::string &name = standsIn ? input.fallback : input.name;
      if (auto known = arrays.find(name); known != arrays.end())
        add(input, known->second);
      else if (file.contains(name))
        add(input, file.at(name)());
      else if (!standsIn)
        missing.push_back(text('\'', name, "' (", describe(input), ')'));
    }
    if (!missing.empty())
      throw InputError(text(source, " has no array ", join(missing, " and no "), "; it holds ",
                            listSome(namesIn(file))));
  }

  int64_t rows() const override { return arrays.begin()->second.shape[0]; }

  Dims dims() const override { return sizes; }

  void check(std::span<const Input> inputs) const override {
    for (const Input &input : inputs) {
      const Array &array = arrays.at(input.name);
      if (!std::ranges::equal(std::span(array.shape).subspan(1), input.rowShape))
        throw mismatch(array, input);
      if (!isFloat(array.element) && program::elementCount(array.shape) <= mostElementsToScan)
        scan(array, input);
    }
  }

  void readRow(const Input &input, int64_t row, std::byte *destination) const override {
    const Array &array = arrays.at(input.name);
    int64_t count = program::elementCount(input.rowShape);
    if (auto value =
            convert(array.element, array.elements(row * count, count), input.type, destination))
      throw InputError(text(array.label, " holds ", *value, " in row ", row,
                            ", which does not fit the input's type, ", program::name(input.type)));
    if (input.type == DType::I32)
      checkIndices<int32_t>(array, input, row, destination);
    if (input.type == DType::I64)
      checkIndices<int64_t>(array, input, row, destination);
  }

private:
  void add(const Input &input, const Array &array) {
    if (!converts(array.element, input.type) || array.shape.size() != input.rowShape.size() + 1)
      throw mismatch(array, input);
    if (array.bytes.view().empty())
      throw InputError(text(array.label, " is empty: its shape is ", formatShape(array.shape)));
    if (!arrays.empty() && array.shape[0] != rows())
      throw InputError(text(array.label, " has ", array.shape[0], " rows, but ",
                            arrays.begin()->second.label, " has ", rows()));
    for (size_t dim = 0; dim < input.rowShape.size(); ++dim) {
      int64_t size = array.shape[dim + 1];
      if (!dimName(input, dim).empty())
        setDim(input.dimNames[dim], size, array);
      else if (size != input.rowShape[dim])
        throw mismatch(array, input);
    }
    arrays.emplace(input.name, array);
  }

  void setDim(const std::string &name, int64_t size, const Array &array) {
    const std::string &witness = witnesses.emplace(name, array.label).first->second;
    if (int64_t known = sizes.emplace(name, size).first->second; known != size)
      throw InputError(text(array.label, " gives the dimension '", name, "' the size ", size,
                            ", but ", witness, " gives it ", known));
  }

  /// Reads every row, and keeps few of them resident.
  void scan(const Array &array, const Input &input) const {
    int64_t count = program::elementCount(input.rowShape);
    int64_t rowsAtOnce = std::max<int64_t>(1, (1 << 20) / count);
    std::vector<std::byte> values(count * program::byteSize(input.type));
    for (int64_t first = 0; first < rows(); first += rowsAtOnce) {
      for (int64_t row = first; row < std::min(rows(), first + rowsAtOnce); ++row)
        readRow(input, row, values.data());
      array.bytes.release(array.elements(first * count, rowsAtOnce * count));
    }
  }

  /// By the name of the input.
  std::map<std::string, Array> arrays;
  Dims sizes;
  /// The array that first gave each dimension its size.
  std::map<std::string, std::string> witnesses;
};

} // namespace

std::unique_ptr<Dataset> openDataset(const std::string &source, const program::Program &program,
                                     uint64_t seed) {
  if (source == "synthetic")
    return syntheticDataset(program, seed);
  ArrayFile file =
      source.ends_with(".bin") ? openTokens(source, program.train->inputs) : openArrays(source);
  return std::make_unique<FileDataset>(source, file, program.train->inputs);
}

Dims compiledDims(std::span<const Input> inputs) {
  Dims dims;
  for (const Input &input : inputs)
    for (size_t dim = 0; dim < input.rowShape.size(); ++dim)
      if (!dimName(input, dim).empty())
        dims[input.dimNames[dim]] = input.rowShape[dim];
  return dims;
}

} // namespace acc::runtime
