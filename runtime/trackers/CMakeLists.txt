add_library(AccTrackers STATIC Client.cpp TensorBoard.cpp Tracker.cpp)
acc_embed(AccTrackers client.py)
target_link_libraries(AccTrackers PRIVATE AccJob nlohmann_json::nlohmann_json)
target_link_libraries(AccRuntime PRIVATE AccTrackers)
