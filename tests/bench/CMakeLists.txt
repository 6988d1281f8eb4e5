add_executable(load load.c)
target_link_libraries(load PRIVATE base m warnings)

# The benchmark looks for its other tools beside `load`.
add_executable(relay relay.c)
target_link_libraries(relay PRIVATE base warnings)
add_dependencies(load relay)
