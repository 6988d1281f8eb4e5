cmake_minimum_required(VERSION 3.25)
project(sentinel VERSION 0.1.0 LANGUAGES C)

option(SENTINEL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(SENTINEL_FUZZ "Link tests/fuzz to libFuzzer; needs clang and SENTINEL_SANITIZE" OFF)
option(SENTINEL_WERROR "Treat warnings as errors" OFF)
option(SENTINEL_TESTS "Build the unit tests" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# No NDEBUG: assertions stay on in every build.
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_RELEASE "-O2")

add_compile_definitions(_GNU_SOURCE SENTINEL_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/generated)
if(SENTINEL_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1)
  add_link_options(-fsanitize=address,undefined)
else()
  # A check crosses four libraries in small calls, and these save it a twentieth of its time.
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
  add_compile_options(-fno-plt)
  add_compile_options(-fPIE -fstack-protector-strong -fstack-clash-protection
                      "$<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=3>")
  add_link_options(-pie LINKER:-z,relro,-z,now,-z,noexecstack)
endif()
if(SENTINEL_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(hiredis REQUIRED IMPORTED_TARGET hiredis)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(pq REQUIRED IMPORTED_TARGET libpq)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(uv REQUIRED IMPORTED_TARGET libuv)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)

# Our own code is held to these; generated and third-party sources are not.
add_library(warnings INTERFACE)
target_compile_options(warnings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes
  -Wmissing-prototypes -Wvla -Wundef -Wwrite-strings $<$<BOOL:${SENTINEL_WERROR}>:-Werror>)

# A folder's library: every C file below it, linked to what the folder may use and no more.
function(sentinel_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN} PRIVATE warnings)
endfunction()

# Builds the given files, end to end, into the target as `const struct str SYMBOL`.
function(sentinel_embed target symbol)
  set(output ${PROJECT_BINARY_DIR}/generated/${symbol}.c)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DSYMBOL=${symbol} "-DINPUTS=${ARGN}" -DOUTPUT=${output}
            -P ${PROJECT_SOURCE_DIR}/scripts/embed.cmake
    DEPENDS ${ARGN} ${PROJECT_SOURCE_DIR}/scripts/embed.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(store)
add_subdirectory(gossip)
add_subdirectory(audit)
add_subdirectory(node)
add_subdirectory(simulations)
add_subdirectory(tests/bench)
add_subdirectory(scripts/packaging)
if(SENTINEL_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/fuzz)
endif()
