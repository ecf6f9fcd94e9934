add_executable(acc-runtime-pjrt Arena.cpp Client.cpp Guests.cpp PjrtDevice.cpp Plugin.cpp Station.cpp)
acc_schema_library(AccXlaSchema ${CMAKE_CURRENT_SOURCE_DIR}/CompileOptions.proto)
target_link_libraries(acc-runtime-pjrt PRIVATE AccRuntime AccXlaSchema ${CMAKE_DL_LIBS})
