# Debian 12 has no libllhttp-dev, but its node-llhttp package holds the library's C sources.
pkg_check_modules(llhttp QUIET IMPORTED_TARGET libllhttp)
if(llhttp_FOUND)
  set(llhttp PkgConfig::llhttp)
else()
  set(llhttp llhttp)
  add_library(llhttp STATIC
    /usr/share/llhttp/api.c /usr/share/llhttp/http.c /usr/share/llhttp/llhttp.c)
  target_include_directories(llhttp SYSTEM PUBLIC /usr/share/include/llhttp)
endif()

pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2)

sentinel_library(node store gossip audit ${llhttp} PkgConfig::jansson PkgConfig::nghttp2)
include(dashboard/assets.cmake)

add_executable(sentinel main.c)
target_link_libraries(sentinel PRIVATE node warnings)
