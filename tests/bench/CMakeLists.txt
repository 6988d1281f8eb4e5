add_executable(load load.c)
target_link_libraries(load PRIVATE base m warnings)

# The benchmark looks for its other tools beside `load`.
add_executable(relay relay.c)
target_link_libraries(relay PRIVATE base warnings)
add_dependencies(load relay)

pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
add_executable(load_grpc load_grpc.c)
target_link_libraries(load_grpc PRIVATE base PkgConfig::nghttp2 warnings)
add_dependencies(load load_grpc)
