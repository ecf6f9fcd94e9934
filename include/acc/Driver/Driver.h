// acc-compile, as a library.
#pragma once

#include <span>
#include <string>

namespace acc {

/// Does what the words of an acc-compile command line ask. Throws InputError or RunError.
void runCompiler(std::span<const std::string> words);

} // namespace acc
