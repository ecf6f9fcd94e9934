add_subdirectory(acc-compile)
add_subdirectory(acc-launch)
add_subdirectory(acc-opt)

# All that a user needs, without the tests.
add_custom_target(acc-tools DEPENDS acc-compile acc-launch acc-opt acc-runtime-cpu)
if(ACC_CUDA)
  add_dependencies(acc-tools acc-runtime-cuda)
endif()
