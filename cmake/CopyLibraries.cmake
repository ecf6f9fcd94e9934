# Runs at install time. Copies the shared libraries that `programs` need and that not every Linux
# has, with their notices.

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|rt|stdc\\+\\+|z)\\.so")

set(folder $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/acc)
file(MAKE_DIRECTORY ${folder}/notices)
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real)
  file(COPY_FILE ${real} ${folder}/${name})

  cmake_path(GET real FILENAME real)
  execute_process(COMMAND dpkg-query --search */${real} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${folder}/notices/${package}.txt)
  endif()
endforeach()
