set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(fuzz_fixtures STATIC fuzz.c served.c workload.c)
target_link_libraries(fuzz_fixtures PUBLIC simulations warnings)
target_compile_definitions(fuzz_fixtures PUBLIC FUZZ_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

# fuzz_NAME.c is one program. With libFuzzer it searches; without, it replays the inputs it is given.
add_custom_target(fuzzers)
file(GLOB targets CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} fuzz_*.c)
foreach(source IN LISTS targets)
  string(REGEX REPLACE "^fuzz_(.+)\\.c$" "\\1" name ${source})
  add_executable(fuzz_${name} ${source})
  add_dependencies(fuzzers fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_fixtures)
  if(SENTINEL_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
  endif()

  set(corpus ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name}.tar.xz)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${corpus})
  file(ARCHIVE_EXTRACT INPUT ${corpus} DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz_${name}
           COMMAND fuzz_${name} ${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
endforeach()

# These two are given their files' content, so that no input can make them read a real one.
target_link_options(fuzz_envoy PRIVATE LINKER:--wrap=file_read)
target_link_options(fuzz_scenario PRIVATE LINKER:--wrap=file_read)
