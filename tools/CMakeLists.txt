# All that a user needs, without the tests.
add_custom_target(acc-tools)

foreach(tool acc-compile acc-opt acc-launch)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${tool}/CMakeLists.txt)
    add_subdirectory(${tool})
  endif()
endforeach()

foreach(tool acc-compile acc-opt acc-launch acc-runtime-cpu acc-runtime-cuda)
  if(TARGET ${tool})
    add_dependencies(acc-tools ${tool})
  endif()
endforeach()
