sentinel_library(base PkgConfig::sodium PkgConfig::uv)
