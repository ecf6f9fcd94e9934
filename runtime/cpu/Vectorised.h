#pragma once

/// The function is compiled for several processors, and the one that runs it chooses.
#define ACC_CLONED [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
