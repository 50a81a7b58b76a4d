# Sets ANYDIM_VERSION from the public header, the one place where it is written.
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/../include/anydim/core.h lines REGEX "^#define ANYDIM_VERSION_")
string(REGEX MATCHALL "[0-9]+" parts "${lines}")
list(JOIN parts "." ANYDIM_VERSION)
