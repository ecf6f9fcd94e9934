// The function of NVIDIA's that the emulator's hides, or that it does not link with.
#pragma once

#include <dlfcn.h>

#define ACC_REAL(name) reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))
