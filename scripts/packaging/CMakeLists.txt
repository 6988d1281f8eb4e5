# What `cmake --install` installs, and the Debian package that CPack makes of it.
include(GNUInstallDirs)

foreach(program sentinel sentinel-sim)
  set(page ${CMAKE_CURRENT_BINARY_DIR}/${program}.1)
  add_custom_command(OUTPUT ${page}
    COMMAND ./manual.sh $<TARGET_FILE:${program}> ${program}.1.in ${page}
    DEPENDS ${program} manual.sh ${program}.1.in
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
  list(APPEND pages ${page})
endforeach()
add_custom_target(installable ALL DEPENDS ${pages})

set(data ${CMAKE_INSTALL_DATADIR}/sentinel)
install(TARGETS sentinel sentinel-sim)
install(FILES ${pages} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES sentinel.service DESTINATION lib/systemd/system)
# Nothing goes straight to /etc, where it would replace what an operator wrote.
install(FILES policies.yaml sentinel.env DESTINATION ${data})
install(PROGRAMS prepare-service DESTINATION ${data})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/simulations/scenarios DESTINATION ${data})
install(FILES ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
# Trying an example leaves keys and passwords beside it, so only these kinds of file are taken.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC FILES_MATCHING
        REGEX "\\.(cfg|js|lua|md|png|py|svg|yaml)$|/(Caddyfile|Dockerfile[^/]*|nginx\\.conf)$"
        PATTERN *.sh PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
                                 WORLD_READ WORLD_EXECUTE
        REGEX "/(__pycache__|temp)$" EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/proto/grpc/sentinel.proto
        DESTINATION ${CMAKE_INSTALL_DOCDIR}/proto/grpc)
# The notices of what is built into the program.
install(FILES /usr/share/doc/libjs-chart.js/copyright TYPE DOC RENAME copyright.chart.js OPTIONAL)
if(TARGET llhttp)
  install(FILES /usr/share/doc/node-llhttp/copyright TYPE DOC RENAME copyright.llhttp OPTIONAL)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Sentinel maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "clustered rate limiter")
set(CPACK_PACKAGE_DESCRIPTION "Any number of nodes keep one exact count in Redis, spend a bounded
share when it fails, and record every decision in PostgreSQL.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "passwd, tzdata")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "redis-server, postgresql, haproxy, iproute2, nftables")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
