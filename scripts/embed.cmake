# Writes OUTPUT: a C file that defines `const struct str SYMBOL` as the bytes of INPUTS.
set(bytes "")
foreach(input IN LISTS INPUTS)
  file(READ ${input} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," listed "${hex}")
  string(APPEND bytes "${listed}\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"base/str.h\"
static const unsigned char bytes[] = {\n${bytes}0};
const struct str ${SYMBOL} = {(const char *)bytes, sizeof bytes - 1};
")
