pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)
add_executable(load load/main.c load/grpc.c load/http.c)
target_link_libraries(load PRIVATE base m PkgConfig::nghttp2 warnings)

# The benchmark looks for it beside `load`.
add_executable(relay relay.c)
target_link_libraries(relay PRIVATE base warnings)
add_dependencies(load relay)
