# Finds NVIDIA's libraries. Sets ACC_CUDA, and with it the targets CUDA::*, acc::cudnn and acc::nccl.

find_package(CUDAToolkit 12.8 QUIET) # The first runtime that loads PTX without the driver's API.

foreach(library cudnn nccl)
  string(TOUPPER ${library} name)
  find_path(ACC_${name}_INCLUDE_DIR ${library}.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(ACC_${name}_LIBRARY ${library} HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(ACC_${name}_INCLUDE_DIR AND ACC_${name}_LIBRARY)
    add_library(acc::${library} SHARED IMPORTED)
    set_target_properties(acc::${library} PROPERTIES
      IMPORTED_LOCATION ${ACC_${name}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${ACC_${name}_INCLUDE_DIR})
  endif()
endforeach()

set(missingCudaParts "")
foreach(part CUDA::cudart CUDA::cublasLt CUDA::nvrtc acc::cudnn acc::nccl)
  if(NOT TARGET ${part})
    string(REGEX REPLACE ".*::" " " part ${part})
    string(APPEND missingCudaParts ${part})
  endif()
endforeach()

# Not cached unless the user sets it, so that a toolkit installed later is noticed.
if(NOT DEFINED ACC_CUDA)
  string(COMPARE EQUAL "${missingCudaParts}" "" ACC_CUDA)
elseif(ACC_CUDA AND missingCudaParts)
  message(FATAL_ERROR "ACC_CUDA needs CUDA 12.8 or later, cuDNN 9 and NCCL. "
                      "Not found:${missingCudaParts}. Set CUDAToolkit_ROOT.")
endif()

if(ACC_CUDA)
  message(STATUS "CUDA runtime: built with CUDA ${CUDAToolkit_VERSION}")
  acc_path_from_wheel(ACC_CUDNN_FRONTEND "the folder of cudnn_frontend.h"
    PACKAGE nvidia-cudnn-frontend==1.35.1
    SHA256 77087c5d4a61f4a2003b754bd4a6d5033ae817dfa3affb07300a562940b2e219
    MEMBER include)
elseif(missingCudaParts)
  message(STATUS "CUDA runtime: not built; not found:${missingCudaParts}")
endif()
