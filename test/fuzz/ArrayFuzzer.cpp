// Built once for each format of arrays, which ACC_FUZZ_FORMAT names.
#include "ReadArrays.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  acc::test::readArrays(ACC_FUZZ_FORMAT, std::string(data, data + size));
  return 0;
}
