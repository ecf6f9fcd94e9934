#include "acc/Target/Tpus.h"

#include <filesystem>
#include <fstream>
#include <map>

namespace acc {

int64_t countTpus() {
  // By PCI device: v2 and v3, v4, v5p, v5e, v6e, and 7x.
  const std::map<std::string, int64_t> devicesOnChip{{"0x0027", 2}, {"0x005e", 1}, {"0x0062", 1},
                                                     {"0x0063", 1}, {"0x006f", 1}, {"0x0076", 2}};
  int64_t count = 0;
  std::error_code noBus;
  for (const std::filesystem::path &slot :
       std::filesystem::directory_iterator("/sys/bus/pci/devices", noBus)) {
    std::string vendor, device;
    std::ifstream(slot / "vendor") >> vendor;
    std::ifstream(slot / "device") >> device;
    if (vendor == "0x1ae0" && slot.extension() == ".0" && devicesOnChip.contains(device))
      count += devicesOnChip.at(device);
  }
  return count;
}

} // namespace acc
