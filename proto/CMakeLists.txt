find_program(PROTOC_C protoc-c REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_library(proto STATIC)
target_link_libraries(proto PUBLIC PkgConfig::protobuf)

# Compiles the schema whose path starts from the folder `root`.
function(compile_schema root schema)
  string(REGEX REPLACE "\\.proto$" ".pb-c" stem ${generated}/${schema})
  add_custom_command(OUTPUT ${stem}.c ${stem}.h
    COMMAND ${PROTOC_C} --c_out=${generated} ${schema}
    DEPENDS ${root}/${schema}
    WORKING_DIRECTORY ${root} VERBATIM)
  target_sources(proto PRIVATE ${stem}.c)
endfunction()

file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.proto)
foreach(schema IN LISTS schemas)
  compile_schema(${PROJECT_SOURCE_DIR} ${schema})
endforeach()

# protobuf-c cuts a string short at a NUL, so callers' text is compiled as bytes, which are the same
# on the wire. Bytes cannot be the key of a map, so a map is spelled as the list that it stands for.
file(GLOB services CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} grpc/*.proto)
foreach(schema IN LISTS services)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${schema})
  file(READ ${PROJECT_SOURCE_DIR}/${schema} text)
  string(REGEX REPLACE "map<([a-z]+), ([a-z0-9]+)> ([a-z]+)"
         "message \\3_entry { \\1 key = 1; \\2 value = 2; } repeated \\3_entry \\3" text "${text}")
  string(REPLACE " string " " bytes " text "${text}")
  file(CONFIGURE OUTPUT ${generated}/${schema} CONTENT "${text}" @ONLY)
  compile_schema(${generated} ${schema})
endforeach()
