add_executable(load load.c)
target_link_libraries(load PRIVATE base warnings)
