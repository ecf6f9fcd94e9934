# Defaults that must be chosen before project(). The command line and the environment win.

if(NOT DEFINED CMAKE_C_COMPILER AND NOT DEFINED ENV{CC})
  set(CMAKE_C_COMPILER clang-22)
endif()
if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  set(CMAKE_CXX_COMPILER clang++-22)
endif()

set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug")

# No NDEBUG: an assert that fires is better than a silently wrong gradient.
set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "Flags of a Release build")
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -g" CACHE STRING "Flags of a RelWithDebInfo build")
