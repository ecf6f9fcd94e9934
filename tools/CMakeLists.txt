set(acc_tools acc-compile acc-config acc-launch acc-merge acc-opt)
set(acc_tools ${acc_tools} PARENT_SCOPE)
foreach(tool IN LISTS acc_tools)
  add_subdirectory(${tool})
endforeach()

set(symbols ${PROJECT_SOURCE_DIR}/cmake/PluginSymbols.txt)
foreach(tool acc-compile acc-opt)
  target_link_options(${tool} PRIVATE LINKER:--dynamic-list=${symbols})
  set_property(TARGET ${tool} APPEND PROPERTY LINK_DEPENDS ${symbols})
endforeach()

# All that a user needs, without the tests.
add_custom_target(acc-tools DEPENDS ${acc_tools} acc-native acc-runtime-cpu)
if(ACC_CUDA)
  add_dependencies(acc-tools acc-runtime-cuda)
endif()
