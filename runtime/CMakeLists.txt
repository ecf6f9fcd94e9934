find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# What the ranks share with acc-launch.
add_library(AccJob STATIC
  job/Children.cpp
  job/Crew.cpp
  job/Engine.cpp
  job/Evidence.cpp
  job/Follower.cpp
  job/Job.cpp
  job/Leader.cpp
  job/Link.cpp
  job/Meeting.cpp
  job/Process.cpp
  job/Protocol.cpp
  job/Secret.cpp
  job/SharedFolder.cpp
  job/Signals.cpp
  job/Socket.cpp
  job/Stop.cpp
  job/StoreClient.cpp
  job/StoreServer.cpp
  job/Supervisor.cpp)
target_include_directories(AccJob PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(AccJob PUBLIC AccSupport Threads::Threads)

# A whole executable, main included, but for the functions that Device.h leaves to a back end.
add_library(AccRuntime STATIC
  Adaptation.cpp
  Agenda.cpp
  Calls.cpp
  Choices.cpp
  Feed.cpp
  Main.cpp
  Metrics.cpp
  OnnxModel.cpp
  Options.cpp
  Pages.cpp
  Predict.cpp
  Profile.cpp
  Progress.cpp
  Run.cpp
  SaveModel.cpp
  Schedule.cpp
  Serve.cpp
  Shard.cpp
  SharedFile.cpp
  Specialise.cpp
  Trace.cpp
  Train.cpp
  Trainer.cpp
  Weights.cpp
  Worker.cpp
  checkpoint/Checkpoint.cpp
  checkpoint/Disk.cpp
  checkpoint/Identity.cpp
  checkpoint/InputScan.cpp
  checkpoint/Manifest.cpp
  checkpoint/Recipe.cpp
  checkpoint/Replacement.cpp
  checkpoint/Saver.cpp
  checkpoint/Shelf.cpp
  checkpoint/Start.cpp
  data/Array.cpp
  data/Batches.cpp
  data/Dataset.cpp
  data/Element.cpp
  data/Npy.cpp
  data/Npz.cpp
  data/NpzLayout.cpp
  data/Safetensors.cpp
  data/Synthetic.cpp
  data/TokenLabels.cpp
  data/Tokens.cpp)
target_link_libraries(AccRuntime
  PUBLIC AccJob AccProgram Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

add_subdirectory(trackers)
add_subdirectory(cpu)
if(ACC_CUDA)
  add_subdirectory(cuda)
endif()
