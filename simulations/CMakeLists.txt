pkg_check_modules(lua REQUIRED IMPORTED_TARGET lua5.1)
sentinel_library(simulations node PkgConfig::lua)
sentinel_embed(simulations keyspace_source virtual/keyspace.lua)
sentinel_embed(simulations report_page report.html report.js)

add_executable(sentinel-sim main.c)
target_link_libraries(sentinel-sim PRIVATE simulations warnings)
