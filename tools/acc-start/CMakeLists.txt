add_executable(acc-start Checksum.cpp Main.cpp)
target_link_libraries(acc-start PRIVATE AccProgram ZLIB::ZLIB ${ACC_ZSTD})
target_link_options(acc-start PRIVATE -static-libgcc LINKER:--strip-all)
set_target_properties(acc-start PROPERTIES INSTALL_RPATH "")
