# Chooses the compiler, before project(). With glibc 2.28's headers, what it builds runs on any Linux
# since 2018.

if(NOT ACC_TOOLCHAIN)
  execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/../scripts/install-packages
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(ACC_TOOLCHAIN ${folder} CACHE PATH "What scripts/install-packages has installed")
endif()
set(acc_prefix ${ACC_TOOLCHAIN}/build)

set(CMAKE_C_COMPILER ${acc_prefix}/bin/clang)
set(CMAKE_CXX_COMPILER ${acc_prefix}/bin/clang++)
set(CMAKE_SYSROOT ${acc_prefix}/x86_64-conda-linux-gnu/sysroot)
set(CMAKE_STRIP ${acc_prefix}/bin/llvm-strip CACHE FILEPATH "")
# Its default configuration would have the programs look for their libraries in the toolchain.
foreach(language C CXX)
  set(CMAKE_${language}_FLAGS "--no-default-config -isystem ${acc_prefix}/include" CACHE STRING "")
endforeach()

# Nothing comes from the machine.
set(CMAKE_PREFIX_PATH ${acc_prefix})
set(CMAKE_FIND_USE_CMAKE_ENVIRONMENT_PATH OFF)
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
set(Python3_EXECUTABLE ${acc_prefix}/bin/python)

set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug")

# No NDEBUG: an assert that fires is better than a silently wrong gradient.
set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "Flags of a Release build")
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -g" CACHE STRING "Flags of a RelWithDebInfo build")
