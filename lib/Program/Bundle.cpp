// The file is acc-start, the sections, an index of them, and a footer that locates the index.
#include "acc/Program/Bundle.h"

#include "Encoding.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"

namespace acc::program {

/// "acc-bndl".
constexpr uint64_t magic = 0x6c646e622d636361;
/// The index's length, its checksum, and the magic number.
constexpr size_t footerBytes = 3 * sizeof(uint64_t);
constexpr int64_t sectionAlignment = 64;

static bool isWeight(std::string_view name) {
  return name.starts_with(section::weightPrefix) ||
         name.starts_with(section::float16WeightPrefix) ||
         name.starts_with(section::bfloat16WeightPrefix);
}

std::string describeModelFile(uint32_t checksum) {
  return text("a file with the checksums ", std::hex, checksum, " and ");
}

BundleWriter::BundleWriter(const std::filesystem::path &output, const std::filesystem::path &start)
    : file(output, 0777) {
  file.append(MappedFile(start).bytes());
  index[""] = {0, file.size()};
  checksums[""] = file.takeChecksum();
}

void BundleWriter::add(std::string_view name, std::string_view bytes) {
  add(name, [&](AtomicFile &output) { output.append(bytes); });
}

void BundleWriter::add(std::string_view name, const std::function<void(AtomicFile &)> &produce) {
  file.append(
      std::string((sectionAlignment - file.size() % sectionAlignment) % sectionAlignment, 0));
  int64_t start = file.size();
  file.takeChecksum();
  produce(file);
  checksums[std::string(name)] = file.takeChecksum();
  index[std::string(name)] = {start, file.size() - start};
}

void BundleWriter::commit() {
  add(section::checksums, seal(encode(checksums)));
  std::string encoded = encode(index);
  file.append(encoded + encode(uint64_t{encoded.size()}, hashBytes(encoded), magic));
  file.commit();
}

Bundle::Bundle(const std::filesystem::path &path) : path(path), file(path) {
  auto require = [&](bool condition) {
    if (!condition)
      throw InputError(text(path.string(), " was not written by acc-compile, or is truncated"));
  };
  std::string_view bytes = file.bytes();
  require(bytes.size() >= footerBytes);
  uint64_t indexBytes = 0;
  uint64_t checksum = 0;
  uint64_t foundMagic = 0;
  decode(bytes.substr(bytes.size() - footerBytes), indexBytes, checksum, foundMagic);
  bytes.remove_suffix(footerBytes);
  require(foundMagic == magic && indexBytes <= bytes.size());

  std::string_view encoded = bytes.substr(bytes.size() - indexBytes);
  require(checksum == hashBytes(encoded));
  bytes.remove_suffix(indexBytes);
  std::map<std::string, std::pair<uint64_t, uint64_t>> index;
  decode(encoded, index);
  for (const auto &[name, place] : index) {
    auto [start, size] = place;
    require(start <= bytes.size() && size <= bytes.size() - start);
    sections[name] = bytes.substr(start, size);
  }
  if (std::optional<std::string_view> sealed = find(section::checksums)) {
    std::optional<std::string_view> list = unseal(*sealed);
    require(list.has_value());
    decode(*list, checksums);
  }
  for (const auto &[name, contents] : sections)
    if (!isWeight(name) && !name.starts_with(section::carriedPrefix))
      verify(name, contents);
}

void Bundle::verify(const std::string &name, std::string_view bytes) const {
  if (auto stated = checksums.find(name);
      stated != checksums.end() && stated->second != file.checksumOf(bytes))
    throw DamagedBundle(text(path.string(), " is damaged: its '", name.empty() ? "runtime" : name,
                             "' does not match its checksum; copy or compile it again"));
}

void Bundle::verifyWeights(int64_t first, int64_t stride) const {
  int64_t number = 0;
  for (const auto &[name, contents] : sections)
    if (isWeight(name) && number++ % stride == first)
      verify(name, contents);
}

std::optional<std::string_view> Bundle::find(std::string_view name) const {
  auto found = sections.find(name);
  if (found == sections.end())
    return std::nullopt;
  return found->second;
}

std::map<std::string, std::string_view> Bundle::findAll(std::string_view prefix) const {
  std::map<std::string, std::string_view> found;
  for (const auto &[name, bytes] : sections)
    if (name.starts_with(prefix))
      found[name.substr(prefix.size())] = bytes;
  return found;
}

std::vector<std::string> Bundle::words(std::string_view name) const {
  std::vector<std::string> parts;
  std::istringstream stream(std::string(find(name).value_or("")));
  for (std::string part; std::getline(stream, part, '\0');)
    parts.push_back(part);
  return parts;
}

std::string Bundle::compiledWith(const std::string &flag) const {
  for (const std::string &word : words(section::flags))
    if (word.starts_with(flag + '='))
      return word.substr(flag.size() + 1);
  throw InputError(text("the executable does not state its ", flag, "; compile the model again"));
}

bool Bundle::isOfThisBuild() const { return find(section::build) == buildId(); }

std::string_view Bundle::get(std::string_view name) const {
  if (auto bytes = find(name))
    return *bytes;
  throw InputError(text(path.string(), " has no section '", name, "'; compile the model again"));
}

} // namespace acc::program
