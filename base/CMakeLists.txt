pkg_check_modules(openssl REQUIRED IMPORTED_TARGET GLOBAL openssl>=3)
sentinel_library(base PkgConfig::openssl PkgConfig::pq PkgConfig::sodium PkgConfig::uv
                 Threads::Threads)
