# What the ranks share with acc-launch.
file(GLOB sources CONFIGURE_DEPENDS job/*.cpp)
add_library(AccJob STATIC ${sources})
target_include_directories(AccJob PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(AccJob PUBLIC AccSupport)

# A whole executable, main included, but for the functions that device/Device.h leaves to a back end.
file(GLOB sources CONFIGURE_DEPENDS
  Main.cpp checkpoint/*.cpp data/*.cpp device/*.cpp observe/*.cpp serve/*.cpp state/*.cpp train/*.cpp)
add_library(AccRuntime STATIC ${sources})
acc_embed(AccRuntime observe/client.py)
acc_schema_library(AccEventSchema ${CMAKE_CURRENT_SOURCE_DIR}/observe/Event.proto)
target_link_libraries(AccRuntime
  PUBLIC AccJob AccTarget PRIVATE AccEventSchema AccOnnxSchema ${ACC_MINIZIP} ZLIB::ZLIB)

add_subdirectory(cpu)
add_subdirectory(pjrt)
if(ACC_CUDA)
  add_subdirectory(cuda)
endif()
