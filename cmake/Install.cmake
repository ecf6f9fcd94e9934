# `cmake --install`. A wheel holds the same tree, with the package's folder as its prefix.

set(programs acc-runtime-cpu ${acc_tools})
set_target_properties(${programs} PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib/acc" BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)

# An executable is a copy of its runtime in some other folder. So acc-compile spells $ORIGIN out in
# that copy, for which the last entry keeps room.
string(REPEAT _ 2000 room)
set_property(TARGET acc-runtime-cpu APPEND PROPERTY INSTALL_RPATH /${room})
# The older kind of search path also serves the libraries that libraries need.
target_link_options(acc-runtime-cpu PRIVATE LINKER:--disable-new-dtags)

set(files "")
foreach(program IN LISTS programs)
  list(APPEND files $<TARGET_FILE:${program}>)
endforeach()

if(ACC_CUDA)
  # Beside a wheel are NVIDIA's own, which PyTorch brings.
  set(folders cu13 cublas cuda_nvrtc cuda_runtime cudnn nccl)
  list(TRANSFORM folders REPLACE ".+" "$ORIGIN/../../nvidia/\\0/lib")
  set_target_properties(acc-runtime-cuda PROPERTIES
    INSTALL_RPATH "$ORIGIN/../lib/acc;${folders};/${room}"
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  list(APPEND programs acc-runtime-cuda)
endif()

install(TARGETS ${programs} DESTINATION bin COMPONENT tools)
install(TARGETS acc-native DESTINATION lib/acc COMPONENT tools)
# For pass plugins.
install(DIRECTORY include/acc ${PROJECT_BINARY_DIR}/include/acc DESTINATION include COMPONENT tools
  FILES_MATCHING PATTERN *.h PATTERN *.h.inc)

install(DIRECTORY python/acc DESTINATION share/acc/python COMPONENT python
  PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE DESTINATION share/acc COMPONENT python)

# For a wheel only, which cannot ask for Debian's packages.
install(CODE "set(programs \"${files}\")
              include(\"${CMAKE_CURRENT_LIST_DIR}/CopyLibraries.cmake\")"
  COMPONENT libraries EXCLUDE_FROM_ALL)
