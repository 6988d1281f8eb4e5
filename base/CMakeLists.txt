sentinel_library(base PkgConfig::pq PkgConfig::sodium PkgConfig::uv Threads::Threads)
