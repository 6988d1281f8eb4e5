find_program(PROTOC_C protoc-c REQUIRED)
file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_library(proto STATIC)
target_link_libraries(proto PUBLIC PkgConfig::protobuf)
foreach(schema IN LISTS schemas)
  string(REGEX REPLACE "\\.proto$" ".pb-c" stem ${generated}/${schema})
  add_custom_command(OUTPUT ${stem}.c ${stem}.h
    COMMAND ${PROTOC_C} --c_out=${generated} ${schema}
    DEPENDS ${PROJECT_SOURCE_DIR}/${schema}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
  target_sources(proto PRIVATE ${stem}.c)
endforeach()
