#include "state/Weights.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <ranges>
#include <utility>

namespace acc::runtime {

using program::State;

static Array checked(Array array, const State &state) {
  if (array.shape != state.shape || isFloat(array.element) != isFloat(elementOf(state.type)))
    throw InputError(text(array.label, " is ", traits(array.element).name, ' ',
                          formatShape(array.shape), ", but the model's is ",
                          program::name(state.type), ' ', formatShape(state.shape)));
  return array;
}

static std::optional<Array> findInBundle(const program::Bundle &bundle, const Bytes &executable,
                                         const State &state) {
  namespace section = program::section;
  for (auto [prefix, element] : {std::pair(section::weightPrefix, elementOf(state.type)),
                                 {section::float16WeightPrefix, Element::F16},
                                 {section::bfloat16WeightPrefix, Element::BF16}})
    if (auto bytes = bundle.find(text(prefix, state.name))) {
      // Another build may have kept float64 weights in float32.
      bool isNarrowed =
          element == Element::F64 && std::ssize(*bytes) == 4 * program::elementCount(state.shape);
      return Array(text("the executable's weight '", state.name, '\''),
                   isNarrowed ? Element::F32 : element, state.shape, executable.part(*bytes));
    }
  return std::nullopt;
}

InitialWeights::InitialWeights(const program::Program &program,
                               std::shared_ptr<const program::Bundle> bundle,
                               const std::optional<std::filesystem::path> &file)
    : program(program) {
  Bytes executable(std::shared_ptr<const MappedFile>(bundle, &bundle->mapping()));
  ArrayFile arrays = file ? openArrays(*file) : ArrayFile();
  std::vector<std::string> nowhere;
  for (const State &state : program.state) {
    if (state.init != program::Init::Weights)
      continue;
    std::vector<Array> found;
    for (const std::string &name : state.names())
      if (arrays.contains(name))
        found.push_back(checked(arrays.at(name)(), state));
    if (!found.empty()) {
      sources.emplace_back(&state, found[0]);
      for (const Array &other : std::span(found).subspan(1))
        ties.emplace_back(found[0], other);
      given.emplace(state.name, found[0]);
    } else if (std::optional<Array> own = findInBundle(*bundle, executable, state)) {
      sources.emplace_back(&state, *own);
      if (file && state.saved)
        missing.push_back(state.name);
    } else {
      nowhere.push_back(state.name);
    }
  }

  if (!nowhere.empty() && file)
    throw InputError(
        text("neither ", file->string(), " nor the executable holds ", listSome(nowhere)));
  if (!nowhere.empty())
    throw InputError(text("the executable holds no initial value for ", listSome(nowhere),
                          "; pass a file that does with --weights"));
  if (file && given.empty())
    throw InputError(text(file->string(), " holds none of the model's tensors: it has ",
                          listSome(namesIn(arrays)), ", and the model has ", listSome(missing)));
}

std::vector<Array> InitialWeights::inFile() const {
  auto arrays = std::views::values(given);
  return {arrays.begin(), arrays.end()};
}

void InitialWeights::checkTies() const {
  for (const auto &[one, other] : ties) {
    bool equal = one.element == other.element;
    for (size_t begin = 0; equal && begin < one.bytes.view().size(); begin += weightPieceBytes) {
      std::string_view left = one.bytes.view().substr(begin, weightPieceBytes);
      std::string_view right = other.bytes.view().substr(begin, weightPieceBytes);
      equal = left == right;
      one.bytes.release(left);
      other.bytes.release(right);
    }
    if (!equal)
      throw InputError(
          text(one.label, " and ", other.label, " differ, but the model ties them; keep only one"));
  }
}

static void loadShard(const State &state, const Array &source, const Shard &shard, Device &device) {
  auto copy = [&](const Shard::Run &run, std::byte *destination) {
    if (auto value = convert(source.element, source.elements(run.whole, run.count),
                             elementOf(state.type), destination))
      throw InputError(text(source.label, " holds ", *value, ", which does not fit ",
                            program::name(state.type)));
  };
  fillShard(state, shard, device, copy, [&] { source.bytes.release(source.bytes.view()); });
}

void InitialWeights::load(Device &device, int64_t rank) && {
  ties.clear();
  given.clear();
  for (const auto &[state, source] : std::exchange(sources, {}))
    loadShard(*state, source, Shard(*state, program.mesh, rank), device);
}

} // namespace acc::runtime
