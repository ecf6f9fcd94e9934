// A kernel calls nothing and refers only to its own constants, so linking it is laying its sections
// end to end and filling in the distances between them. Users then need no system linker.

#include "Kernels.h"

#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Endian.h"

namespace acc::codegen {

llvm::Error link(StringRef object, program::Kernel &kernel) {
  namespace elf = llvm::object;
  std::unique_ptr<elf::ObjectFile> file =
      llvm::cantFail(elf::ObjectFile::createObjectFile(llvm::MemoryBufferRef(object, kernel.name)));

  DenseMap<uint64_t, int64_t> starts;
  for (elf::ELFSectionRef section : file->sections()) {
    if ((section.getFlags() & llvm::ELF::SHF_ALLOC) == 0)
      continue;
    kernel.code.resize(llvm::alignTo(kernel.code.size(), section.getAlignment()));
    starts[section.getIndex()] = static_cast<int64_t>(kernel.code.size());
    llvm::append_range(kernel.code, llvm::cantFail(section.getContents()).bytes());
  }
  auto addressOf = [&](const elf::SymbolRef &symbol) -> std::optional<int64_t> {
    elf::section_iterator section = llvm::cantFail(symbol.getSection());
    if (section == file->section_end())
      return std::nullopt;
    return starts.lookup(section->getIndex()) + llvm::cantFail(symbol.getValue());
  };

  for (const elf::SectionRef &table : file->sections()) {
    elf::section_iterator patched = llvm::cantFail(table.getRelocatedSection());
    if (patched == file->section_end() || !starts.contains(patched->getIndex()))
      continue;
    for (elf::ELFRelocationRef relocation : table.relocations()) {
      std::optional<int64_t> destination = addressOf(*relocation.getSymbol());
      if (!destination || relocation.getType() != llvm::ELF::R_X86_64_PC32)
        return llvm::createStringError("the kernel needs '" +
                                       llvm::cantFail(relocation.getSymbol()->getName()) + "'");
      int64_t place =
          starts.lookup(patched->getIndex()) + static_cast<int64_t>(relocation.getOffset());
      llvm::support::endian::write32le(
          &kernel.code[place], *destination + llvm::cantFail(relocation.getAddend()) - place);
    }
  }
  for (const elf::SymbolRef &symbol : file->symbols())
    if (llvm::cantFail(symbol.getName()) == kernel.name)
      kernel.entry = *addressOf(symbol);
  return llvm::Error::success();
}

} // namespace acc::codegen
