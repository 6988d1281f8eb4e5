sentinel_library(store base proto PkgConfig::hiredis PkgConfig::jansson PkgConfig::yaml m)
sentinel_embed(store script_source
  lua/call.lua lua/counter.lua lua/check.lua lua/slices.lua lua/reconcile.lua lua/sync.lua
  lua/refunds.lua lua/errands.lua)
