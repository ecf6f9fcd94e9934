// The releases of NVIDIA's software that this process has loaded. They often come with PyTorch, and
// are not those that acc was built with.
#pragma once

#include <string>

namespace acc::runtime::cuda {

/// As in "9.19.0".
std::string cudnnVersion();
std::string cublasVersion();

/// The driver and all the libraries, in one line.
std::string describeVersions();

/// These throw InputError, naming all that is missing or too old.
void checkDriver();
void checkLibraries();

} // namespace acc::runtime::cuda
