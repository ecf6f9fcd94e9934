find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# What the ranks share with acc-launch.
add_library(AccJob STATIC
  job/Job.cpp
  job/Process.cpp
  job/Protocol.cpp
  job/StoreClient.cpp
  job/StoreServer.cpp)
target_include_directories(AccJob PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(AccJob PUBLIC AccSupport)

# A whole executable, main included, but for the functions that Device.h leaves to a back end.
add_library(AccRuntime STATIC
  Agenda.cpp
  Calls.cpp
  Choices.cpp
  Feed.cpp
  Main.cpp
  Metrics.cpp
  OnnxModel.cpp
  Options.cpp
  Predict.cpp
  Profile.cpp
  Progress.cpp
  SaveModel.cpp
  Serve.cpp
  Shard.cpp
  SharedFile.cpp
  Specialise.cpp
  Trace.cpp
  Train.cpp
  Weights.cpp
  Worker.cpp
  data/Array.cpp
  data/Batches.cpp
  data/Dataset.cpp
  data/Element.cpp
  data/Npy.cpp
  data/Npz.cpp
  data/NpzLayout.cpp
  data/Safetensors.cpp
  data/Synthetic.cpp
  data/Tokens.cpp)
target_link_libraries(AccRuntime
  PUBLIC AccJob AccProgram Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

add_subdirectory(cpu)
if(ACC_CUDA)
  add_subdirectory(cuda)
endif()
