add_library(AccCpu OBJECT
  Attention.cpp
  Collectives.cpp
  Convolutions.cpp
  CpuDevice.cpp
  Executor.cpp
  FewRows.cpp
  Group.cpp
  Machine.cpp
  Matmul.cpp
  SharedMemoryGroup.cpp
  Softmax.cpp
  TcpGroup.cpp
  Threads.cpp
  Winograd.cpp
  ZeroRows.cpp)
# GNU's OpenMP by name, whatever the compiler: it is the one that oneDNN runs on.
target_link_libraries(AccCpu PUBLIC AccRuntime ${ACC_DNNL} -l:libgomp.so.1)
target_include_directories(AccCpu SYSTEM PUBLIC ${ACC_DNNL_HEADERS})
# The row loops are worthless unless vectorised, also in a debug build.
set_source_files_properties(FewRows.cpp Softmax.cpp ZeroRows.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd")

add_executable(acc-runtime-cpu)
target_link_libraries(acc-runtime-cpu PRIVATE AccCpu)
