# Builds the dashboard's files into the node, with the table that pages.c looks them up in.
find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED
          DOC "Chart.js 3, as one script (Debian: libjs-chart.js)")
file(GLOB assets CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/assets/[a-z]*[a-z])

set(media_type.css "text/css; charset=utf-8")
set(media_type.html "text/html; charset=utf-8")
set(media_type.js "text/javascript; charset=utf-8")
set(media_type.svg "image/svg+xml")

set(declarations "")
set(rows "")
foreach(asset IN LISTS assets CHART_JS)
  cmake_path(GET asset FILENAME name)
  cmake_path(GET asset EXTENSION LAST_ONLY extension)
  if(NOT DEFINED media_type${extension})
    message(FATAL_ERROR "${asset} has no media type in ${CMAKE_CURRENT_LIST_FILE}")
  endif()
  string(MAKE_C_IDENTIFIER dashboard_${name} symbol)
  sentinel_embed(node ${symbol} ${asset})
  string(APPEND declarations "extern const struct str ${symbol};\n")
  string(APPEND rows "    {\"${name}\", \"${media_type${extension}}\", &${symbol}},\n")
endforeach()

set(table ${PROJECT_BINARY_DIR}/generated/dashboard_assets.c)
file(CONFIGURE OUTPUT ${table} CONTENT "#include \"node/dashboard/assets.h\"
${declarations}const struct asset dashboard_assets[] = {\n${rows}    {0}};\n")
target_sources(node PRIVATE ${table})
