sentinel_library(store base proto PkgConfig::hiredis PkgConfig::jansson PkgConfig::yaml m)
