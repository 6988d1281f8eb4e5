pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# FOLDER/test_NAME.c is one program, linked to the library FOLDER alone. The other C files in
# FOLDER are fixtures that its tests share.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.c)
foreach(source IN LISTS tests)
  string(REGEX MATCH "^(.+)/test_(.+)\\.c$" matched ${source})
  set(library ${CMAKE_MATCH_1})
  set(name ${library}_${CMAKE_MATCH_2})

  if(NOT TARGET ${library}_fixtures)
    file(GLOB fixtures CONFIGURE_DEPENDS ${library}/*.c)
    list(FILTER fixtures EXCLUDE REGEX "/test_[^/]*$")
    if(fixtures)
      add_library(${library}_fixtures STATIC ${fixtures})
      target_link_libraries(${library}_fixtures PUBLIC ${library} PkgConfig::cmocka warnings)
    else()
      add_library(${library}_fixtures INTERFACE)
      target_link_libraries(${library}_fixtures INTERFACE ${library} PkgConfig::cmocka warnings)
    endif()
  endif()

  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${library}_fixtures)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
