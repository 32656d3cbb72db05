# Sets HOSTATTN_VERSION from version.h, so that the number is written once.
file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../include/hostattn/version.h" HOSTATTN_VERSION
     REGEX "^#define HOSTATTN_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM HOSTATTN_VERSION REPLACE "^.* " "")
list(JOIN HOSTATTN_VERSION "." HOSTATTN_VERSION)
