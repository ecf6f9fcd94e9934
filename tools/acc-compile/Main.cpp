#include "acc/Driver/Driver.h"
#include "acc/Support/Error.h"

#include <vector>

int main(int argc, char **argv) {
  return acc::runTool("acc-compile", [&] {
    acc::runCompiler(std::vector<std::string>(argv + 1, argv + argc));
    return 0;
  });
}
