// NumPy's .npz: a zip archive of .npy files, stored or deflated.
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Array.h"

#include <minizip/unzip.h>
#include <unistd.h>

namespace acc::runtime {
namespace {

/// Minizip's view of bytes in memory.
class Archive {
public:
  /// What goes wrong throws an InputError that says `complaint`.
  Archive(std::string_view bytes, std::string complaint)
      : bytes(bytes), complaint(std::move(complaint)) {
    zlib_filefunc64_def input{
        .zopen64_file = [](void *self, const void *, int) { return self; },
        .zread_file = [](void *self, void *, void *to, uLong count) -> uLong {
          auto &archive = *static_cast<Archive *>(self);
          count = archive.bytes.copy(static_cast<char *>(to), count, archive.position);
          archive.position += count;
          return count;
        },
        .ztell64_file = [](void *self, void *) -> ZPOS64_T {
          return static_cast<Archive *>(self)->position;
        },
        .zseek64_file = [](void *self, void *, ZPOS64_T offset, int origin) -> long {
          auto &archive = *static_cast<Archive *>(self);
          offset += origin == ZLIB_FILEFUNC_SEEK_CUR   ? archive.position
                    : origin == ZLIB_FILEFUNC_SEEK_END ? archive.bytes.size()
                                                       : 0;
          archive.position = std::min<size_t>(offset, archive.bytes.size());
          return archive.position == offset ? 0 : -1;
        },
        .zclose_file = [](void *, void *) { return 0; },
        .zerror_file = [](void *, void *) { return 0; },
        .opaque = this};
    handle.reset(unzOpen2_64("", &input));
    require(handle != nullptr);
  }

  unzFile get() const { return handle.get(); }
  void require(bool condition) const {
    if (!condition)
      throw InputError(complaint);
  }

private:
  std::string_view bytes;
  std::string complaint;
  size_t position = 0;
  std::unique_ptr<void, decltype(&unzClose)> handle{nullptr, unzClose};
};

struct Member {
  unz_file_info64 about{};
  unz64_file_pos place{};
};

Bytes readMember(const Bytes &file, const Member &member, const std::string &label) {
  const unz_file_info64 &about = member.about;
  bool isDeflated = about.compression_method == Z_DEFLATED;
  if ((about.flag & 1U) != 0 || (about.compression_method != 0 && !isDeflated))
    throw InputError(text(label, " is encrypted, or compressed in a way that NumPy does not "
                                 "use; write it with numpy.savez"));
  auto memory = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (isDeflated && about.uncompressed_size > memory / 2)
    throw InputError(text(label, " would unpack to ", about.uncompressed_size,
                          " bytes, more than half of this machine's memory; write it with "
                          "numpy.savez, which needs no unpacking"));
  Archive archive(file.view(), text(label, " is damaged"));
  archive.require(unzGoToFilePos64(archive.get(), &member.place) == UNZ_OK &&
                  unzOpenCurrentFile(archive.get()) == UNZ_OK);
  if (!isDeflated) {
    size_t start = unzGetCurrentFileZStreamPos64(archive.get());
    archive.require(start <= file.view().size() &&
                    about.compressed_size <= file.view().size() - start);
    return file.part(file.view().substr(start, about.compressed_size));
  }
  // The result grows as the stream delivers it, so a false size cannot claim memory.
  std::string contents;
  std::string piece(1 << 16, '\0');
  while (int count = unzReadCurrentFile(archive.get(), piece.data(), piece.size())) {
    archive.require(count > 0);
    contents.append(piece, 0, count);
  }
  archive.require(contents.size() == about.uncompressed_size &&
                  unzCloseCurrentFile(archive.get()) == UNZ_OK);
  return Bytes(std::move(contents));
}

/// A stored array may be too large to check at once, so it is left with its part of the checksum.
Array readArray(const Bytes &file, const Member &member, const std::string &label) {
  Bytes contents = readMember(file, member, label);
  Array array = readNpy(label, contents);
  if (member.about.compression_method != 0)
    return array;
  std::string_view all = contents.view();
  std::string_view elements = array.bytes.view();
  if (elements.data() + elements.size() == all.data() + all.size()) {
    uint32_t ofHeader = contents.checksumOf(all.substr(0, all.size() - elements.size()));
    array.statedChecksum = member.about.crc ^ crc32_combine(ofHeader, 0, std::ssize(elements));
  } else if (contents.checksumOf(all) != member.about.crc) {
    throw InputError(text(label, " is damaged: it does not match its CRC"));
  }
  return array;
}

} // namespace

ArrayFile readNpz(const std::filesystem::path &path, const Bytes &file) {
  constexpr std::string_view suffix = ".npy";
  Archive archive(file.view(), text(path.string(), " is truncated, or not an .npz file"));
  ArrayFile arrays;
  unz_global_info64 directory{};
  archive.require(unzGetGlobalInfo64(archive.get(), &directory) == UNZ_OK);
  std::string stored(UINT16_MAX, '\0');
  for (uint64_t number = 0; number < directory.number_entry; ++number) {
    Member member;
    archive.require((number == 0 ? unzGoToFirstFile : unzGoToNextFile)(archive.get()) == UNZ_OK &&
                    unzGetFilePos64(archive.get(), &member.place) == UNZ_OK &&
                    unzGetCurrentFileInfo64(archive.get(), &member.about, stored.data(),
                                            stored.size(), nullptr, 0, nullptr, 0) == UNZ_OK);
    std::string name = stored.substr(0, member.about.size_filename);
    if (!name.ends_with(suffix))
      continue;
    name.resize(name.size() - suffix.size());
    arrays[name] = [file, member, label = arrayLabel(name, path)] {
      return readArray(file, member, label);
    };
  }
  return arrays;
}

} // namespace acc::runtime
