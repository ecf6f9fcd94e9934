# What every target is built with.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

option(ACC_TESTS "Build the tests, which need GoogleTest" ON)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)
add_link_options(-fuse-ld=lld -L${acc_prefix}/lib LINKER:--gc-sections,--build-id,--as-needed)
# The machine's C++ library may be too old for this code, so each program has its own. The machine's
# serves only the shared libraries. All share one unwinder, in libgcc_s.
add_link_options(-static-libstdc++ LINKER:--exclude-libs,libstdc++.a $<$<CONFIG:Release>:LINKER:--strip-debug>)
link_libraries(-pthread rt ${CMAKE_DL_LIBS} gcc)

# A build folder has the layout of an installation. The older kind of search path also serves the
# libraries that libraries need.
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib/acc)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
add_link_options(LINKER:--disable-new-dtags)

include_directories(${PROJECT_SOURCE_DIR}/include)

find_program(ACC_CCACHE ccache)
if(ACC_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # ccache skips files that use a precompiled header unless it may ignore their times.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${ACC_CCACHE})
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()
