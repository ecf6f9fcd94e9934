# The compiler's libraries, and the MLIR and LLVM that they link statically.

# The archives, with --gc-sections, give tools that run where LLVM is not installed.
file(GLOB mlir_archives ${acc_prefix}/lib/libMLIR*.a ${acc_prefix}/lib/libLLVM*.a)
add_library(AccMLIR INTERFACE)
target_include_directories(AccMLIR SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/include)
target_link_libraries(AccMLIR INTERFACE ${mlir_archives} ZLIB::ZLIB ${ACC_ZSTD})

# acc_tablegen(SOURCE OUTPUT FLAGS...): both paths are relative to an include folder.
file(GLOB_RECURSE acc_definitions CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.td)
function(acc_tablegen source output)
  set(output ${PROJECT_BINARY_DIR}/include/${output})
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${output}
    COMMAND ${acc_prefix}/bin/mlir-tblgen ${ARGN} -I${acc_prefix}/include -I${PROJECT_SOURCE_DIR}/include
            ${PROJECT_SOURCE_DIR}/include/${source} --write-if-changed -o ${output}
    DEPENDS ${acc_definitions})
  set(acc_generated ${acc_generated} ${output} PARENT_SCOPE)
endfunction()

foreach(pair "h;decls" "cpp;defs")
  list(GET pair 0 suffix)
  list(GET pair 1 part)
  acc_tablegen(acc/IR/Step.td acc/IR/StepDialect.${suffix}.inc -gen-dialect-${part} -dialect=step)
  acc_tablegen(acc/IR/Step.td acc/IR/StepOps.${suffix}.inc -gen-op-${part})
  acc_tablegen(acc/IR/Base.td acc/IR/StepEnums.${suffix}.inc -gen-enum-${part})
  acc_tablegen(acc/IR/Base.td acc/IR/StepAttributes.${suffix}.inc -gen-attrdef-${part})
  acc_tablegen(acc/IR/Base.td acc/IR/StepInterfaces.${suffix}.inc -gen-op-interface-${part})
endforeach()
acc_tablegen(acc/Passes/Passes.td acc/Passes/Passes.h.inc -gen-pass-decls -name Acc)
add_custom_target(acc-tablegen DEPENDS ${acc_generated})

# A library of the compiler. All share one precompiled header, which AccIR builds.
function(acc_compiler_library name)
  add_library(${name} STATIC ${ARGN})
  target_link_libraries(${name} PUBLIC AccMLIR)
  add_dependencies(${name} acc-tablegen)
  # The compiler's own time goes into LLVM, so optimising this code further only slows the build.
  target_compile_options(${name} PRIVATE -O1)
  if(name STREQUAL AccIR)
    target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib/IR/Precompiled.h)
  else()
    target_precompile_headers(${name} REUSE_FROM AccIR)
  endif()
endfunction()

add_subdirectory(lib/IR)
add_subdirectory(passes)
add_subdirectory(lib/Import)
add_subdirectory(lib/Codegen)
add_subdirectory(lib/Driver)
