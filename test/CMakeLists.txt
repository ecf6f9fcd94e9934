add_subdirectory(lit)
add_subdirectory(unit)
