add_executable(acc-tables Cell.cpp Column.cpp Csv.cpp JsonLines.cpp Main.cpp Selection.cpp Shard.cpp)
target_include_directories(acc-tables SYSTEM PRIVATE ${ACC_ARROW}/include)
target_link_libraries(acc-tables PRIVATE
  AccRuntime ${ACC_ARROW}/libparquet.so.2700 ${ACC_ARROW}/libarrow.so.2700)
