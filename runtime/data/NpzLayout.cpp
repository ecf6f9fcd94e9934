#include "data/NpzLayout.h"

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"
#include "acc/Support/Json.h"
#include "acc/Support/Text.h"

#include <minizip/zip.h>

namespace acc::runtime {
namespace {

std::string npyHeader(Element element, const program::Shape &shape) {
  constexpr std::string_view magic{"\x93NUMPY\1\0", 8};
  constexpr size_t prefixBytes = magic.size() + sizeof(uint16_t);
  constexpr size_t alignment = 64;
  std::string sizes;
  for (int64_t size : shape)
    sizes += text(size, ',');
  std::string fields =
      text("{'descr': '", traits(element).bytes == 1 ? '|' : '<', traits(element).numpyCode,
           "', 'fortran_order': False, 'shape': (", sizes, "), }");
  fields.resize((prefixBytes + fields.size() + alignment) / alignment * alignment - prefixBytes,
                ' ');
  fields.back() = '\n';
  return text(magic, static_cast<char>(fields.size()), static_cast<char>(fields.size() >> 8U),
              fields);
}

} // namespace

void NpzLayout::add(const std::string &name, Element element, const program::Shape &shape) {
  Member member{name + ".npy", npyHeader(element, shape), members.empty() ? 0 : members.back().end};
  if (member.name.size() > UINT16_MAX || name.find('\0') != std::string::npos ||
      Json::parse(printJson(name)) != name)
    throw InputError(text("the name '", name.substr(0, 80), "' cannot be stored in an .npz file: ",
                          "it must be UTF-8 without a zero byte, and shorter than 64 KiB"));
  member.end = member.elementsAt + program::elementCount(shape) * traits(element).bytes;
  members.push_back(std::move(member));
}

void NpzLayout::pack(const SharedFile &elements, const std::filesystem::path &path) const {
  constexpr int64_t pieceBytes = 1 << 20;
  constexpr uLong utf8Names = 1U << 11U;
  const zip_fileinfo fixedTime{.dos_date = 0x210000}; // The first day of 1980.
  auto require = [&](bool done) {
    if (!done)
      throw RunError(text("cannot write ", path.string(), ": ", systemError()));
  };
  AtomicFile file(path);
  auto close = [](zipFile opened) { return zipClose(opened, nullptr); };
  std::unique_ptr<void, decltype(close)> archive(
      zipOpen64(file.draft().c_str(), APPEND_STATUS_CREATE));
  require(archive != nullptr);
  std::vector<std::byte> piece;
  for (const Member &member : members) {
    require(zipOpenNewFileInZip4_64(archive.get(), member.name.c_str(), &fixedTime, nullptr, 0,
                                    nullptr, 0, nullptr, /*method=*/0, 0, 0, 0, 0, 0, nullptr, 0, 0,
                                    utf8Names,
                                    /*zip64=*/1) == ZIP_OK &&
            zipWriteInFileInZip(archive.get(), member.npyHeader.data(), member.npyHeader.size()) ==
                ZIP_OK);
    for (int64_t start = member.elementsAt; start < member.end; start += pieceBytes) {
      piece.resize(std::min(pieceBytes, member.end - start));
      elements.read(start, piece);
      require(zipWriteInFileInZip(archive.get(), piece.data(), piece.size()) == ZIP_OK);
    }
    require(zipCloseFileInZip(archive.get()) == ZIP_OK);
  }
  require(close(archive.release()) == ZIP_OK);
  file.commit();
}

} // namespace acc::runtime
