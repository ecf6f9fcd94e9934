# `cmake --install`. A wheel holds the same tree, with the package's folder as its prefix.

set(runtimes acc-runtime-cpu acc-runtime-pjrt)
if(ACC_CUDA)
  list(APPEND runtimes acc-runtime-cuda acc-runtime-cuda12)
endif()

# The shared libraries go to lib/acc, and with the programs that an executable carries, compressed, to
# lib/acc/carried.
set(folder ${PROJECT_BINARY_DIR}/lib/acc)
set(stripped ${PROJECT_BINARY_DIR}/stripped)
file(MAKE_DIRECTORY ${folder}/carried ${stripped})
set(compress ${acc_prefix}/bin/zstd --quiet --force -9)

# acc_carry(LIBRARY FOLDER COMMAND...): the command, with the new path at its end, copies it there.
macro(acc_carry library destination)
  get_filename_component(name ${library} NAME)
  add_custom_command(OUTPUT ${destination}/${name} ${folder}/carried/${name}.zst DEPENDS ${library}
    COMMAND ${ARGN} ${destination}/${name}
    COMMAND ${compress} ${destination}/${name} -o ${folder}/carried/${name}.zst)
  list(APPEND carried ${folder}/carried/${name}.zst)
endmacro()

foreach(library ${ACC_ARROW}/libarrow.so.2700 ${ACC_ARROW}/libparquet.so.2700 ${ACC_DNNL})
  acc_carry(${library} ${folder} ${CMAKE_COMMAND} -E copy ${library})
endforeach()
foreach(name deflate.so.0 gomp.so.1 minizip.so protobuf-lite.so.26 z.so.1)
  set(library ${acc_prefix}/lib/lib${name})
  acc_carry(${library} ${folder} ${CMAKE_STRIP} --strip-unneeded ${library} -o)
endforeach()
# A machine with Python has these.
foreach(library ${acc_prefix}/lib/libgcc_s.so.1 ${acc_prefix}/lib/libstdc++.so.6)
  acc_carry(${library} ${stripped} ${CMAKE_STRIP} --strip-unneeded ${library} -o)
endforeach()
foreach(program IN LISTS runtimes ITEMS acc-tables)
  add_custom_command(OUTPUT ${folder}/carried/${program}.zst DEPENDS ${program}
    COMMAND ${CMAKE_STRIP} $<TARGET_FILE:${program}> -o stripped/${program}
    COMMAND ${compress} stripped/${program} -o ${folder}/carried/${program}.zst)
  list(APPEND carried ${folder}/carried/${program}.zst)
endforeach()

# All that a user needs, without the tests.
add_custom_target(acc-tools ALL DEPENDS ${acc_tools} acc-native ${carried})

install(TARGETS ${runtimes} ${acc_tools} DESTINATION bin COMPONENT tools)
install(DIRECTORY ${folder} DESTINATION lib COMPONENT tools)
install(FILES NOTICE DESTINATION lib/acc COMPONENT tools)
# conda keeps a package's licences where it has unpacked it.
foreach(name cereal libdeflate libgcc libprotobuf llvmdev minizip nlohmann_json yaml-cpp zlib zstd)
  file(GLOB record ${acc_prefix}/conda-meta/${name}-[0-9]*.json)
  file(READ ${record} record)
  string(JSON unpacked GET "${record}" link source)
  install(DIRECTORY ${unpacked}/info/licenses/ DESTINATION lib/acc/licenses/${name}
    COMPONENT tools OPTIONAL)
endforeach()
file(GLOB_RECURSE licences RELATIVE ${PROJECT_BINARY_DIR}/wheels ${PROJECT_BINARY_DIR}/wheels/LICENSE*
  ${PROJECT_BINARY_DIR}/wheels/NOTICE*)
foreach(licence IN LISTS licences)
  string(REGEX MATCH "^[^/]+" name ${licence})
  install(FILES ${PROJECT_BINARY_DIR}/wheels/${licence} DESTINATION lib/acc/licenses/${name} COMPONENT tools)
endforeach()
# For pass plugins.
install(DIRECTORY include/acc ${PROJECT_BINARY_DIR}/include/acc DESTINATION include COMPONENT tools
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc)

install(DIRECTORY python/acc DESTINATION share/acc/python COMPONENT python
  PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE DESTINATION share/acc COMPONENT python)
