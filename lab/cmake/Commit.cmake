# Run with -P at every build: writes OUTPUT, a C file with the commit of SOURCE. It changes only when the commit does.
set(commit "")
if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=* WORKING_DIRECTORY ${SOURCE}
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "#include \"base/embedded.h\"\nconst char build_commit[] = \"${commit}\";\n")
