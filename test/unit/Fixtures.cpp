#include "Fixtures.h"

#include "acc/Program/Random.h"

#include <algorithm>
#include <zlib.h>

namespace fs = std::filesystem;

namespace acc::test {

Folder::Folder() {
  std::string name = fs::temp_directory_path() / "acc-test-XXXXXX";
  if (!::mkdtemp(name.data()))
    throw RunError("cannot make a scratch folder");
  path = fs::canonical(name);
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::string Folder::write(const std::string &name, std::string_view bytes) const {
  fs::create_directories((path / name).parent_path());
  writeFile(path / name, bytes);
  return path / name;
}

std::string Folder::read(const std::string &name) const {
  return std::string(MappedFile(path / name).bytes());
}

std::vector<std::string> Folder::list(const std::string &name) const {
  std::vector<std::string> names;
  for (const fs::directory_entry &entry : fs::directory_iterator(path / name))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::vector<float> randomFloats(int64_t count, uint64_t seed) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = 2 * program::uniform(seed << 32U, i) - 1;
  return values;
}

static std::string u16(uint16_t value) { return bytesOf<uint16_t>({value}); }
static std::string u32(uint32_t value) { return bytesOf<uint32_t>({value}); }
static std::string u64(uint64_t value) { return bytesOf<uint64_t>({value}); }
static std::string zeros(size_t count) { return std::string(count, 0); }

std::string npy(const std::string &type, const std::string &shape, std::string_view elements,
                bool columnMajor) {
  std::string header =
      text("{'descr': '", type, "', 'fortran_order': ", columnMajor ? "True" : "False",
           ", 'shape': ", shape, ", }\n");
  return text("\x93NUMPY\1", zeros(1), u16(header.size()), header, elements);
}

/// A zlib stream is a raw one between a header of 2 bytes and a checksum of 4.
static std::string rawDeflate(const std::string &bytes) {
  uLongf size = compressBound(bytes.size());
  std::string stream = zeros(size);
  compress(reinterpret_cast<Bytef *>(stream.data()), &size,
           reinterpret_cast<const Bytef *>(bytes.data()), bytes.size());
  return stream.substr(2, size - 6);
}

std::string zip(const std::map<std::string, std::string> &members, ZipStyle style) {
  auto narrow = [&](size_t value) { return u32(style.zip64 ? UINT32_MAX : value); };
  std::string archive;
  std::string directory;
  for (const auto &[name, bytes] : members) {
    std::string stored = style.deflated ? rawDeflate(bytes) : bytes;
    std::string extra = style.zip64 ? text(u16(1), u16(24), u64(bytes.size()), u64(stored.size()),
                                           u64(archive.size()))
                                    : "";
    uLong checksum = crc32(0, reinterpret_cast<const Bytef *>(bytes.data()), bytes.size());
    std::string common =
        text(u16(45), zeros(2), u16(style.deflated ? 8 : 0), zeros(4), u32(checksum),
             narrow(stored.size()), narrow(bytes.size()), u16(name.size()), u16(extra.size()));
    directory += text("PK\1\2", u16(45), common, zeros(10), narrow(archive.size()), name, extra);
    archive += text("PK\3\4", common, name, extra, stored);
  }
  size_t start = archive.size();
  size_t count = members.size();
  archive += directory;
  if (style.zip64)
    archive += text("PK\6\6", u64(44), zeros(12), u64(count), u64(count), u64(directory.size()),
                    u64(start), "PK\6\7", zeros(4), u64(archive.size()), u32(1));
  return text(archive, "PK\5\6", zeros(4), u16(count), u16(count), narrow(directory.size()),
              narrow(start), zeros(2));
}

} // namespace acc::test
