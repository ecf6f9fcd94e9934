# Run as a script: writes OUTPUT with a hash of the product's C++ sources under ROOT.
file(GLOB_RECURSE sources RELATIVE ${ROOT}
  ${ROOT}/include/* ${ROOT}/lib/* ${ROOT}/passes/* ${ROOT}/runtime/* ${ROOT}/tools/*)
list(FILTER sources INCLUDE REGEX "\\.(cpp|h|td|mlir)$")
foreach(source IN LISTS sources)
  file(SHA1 ${ROOT}/${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 hash "${hashes}")
string(SUBSTRING ${hash} 0 16 id)
# This leaves an equal file alone, so that nothing is linked again.
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "\"${id}\"\n")
