# Files that their makers publish in Python wheels, and that conda-forge lacks in a form that serves.

find_package(Python3 REQUIRED COMPONENTS Interpreter)

# Sets `variable` to a file or folder of a wheel, fetched once into the build folder. Setting it on
# the command line instead makes the build work offline.
function(acc_path_from_wheel variable description)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "PACKAGE;SHA256;MEMBER" "")
  set(${variable} "" CACHE PATH "${description}; if empty, it is taken from ${arg_PACKAGE}")
  if(${variable})
    return()
  endif()

  string(REPLACE "==" "-" name ${arg_PACKAGE})
  set(folder ${PROJECT_BINARY_DIR}/wheels/${name})
  if(NOT EXISTS ${folder})
    message(STATUS "Fetching ${arg_PACKAGE}")
    set(staging ${folder}.partial)
    file(REMOVE_RECURSE ${staging})
    file(WRITE ${staging}/requirements.txt "${arg_PACKAGE} --hash=sha256:${arg_SHA256}\n")
    # Naming the platform picks the same wheel, and so the same hash, on every machine.
    execute_process(
      COMMAND ${Python3_EXECUTABLE} -m pip download --quiet --no-deps --only-binary=:all:
              --implementation cp --python-version 3.12 --platform manylinux_2_28_x86_64
              --platform manylinux1_x86_64
              --require-hashes --requirement requirements.txt
      WORKING_DIRECTORY ${staging}
      RESULT_VARIABLE status)
    if(NOT status EQUAL 0)
      message(FATAL_ERROR "pip could not fetch ${arg_PACKAGE}. Install pip, or pass "
                          "-D${variable}=PATH for ${description}.")
    endif()
    file(GLOB wheel ${staging}/*.whl)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${staging} PATTERNS ${arg_MEMBER} *.dist-info)
    file(REMOVE ${wheel})
    file(RENAME ${staging} ${folder})
  endif()
  set(${variable} ${folder}/${arg_MEMBER} PARENT_SCOPE)
endfunction()
