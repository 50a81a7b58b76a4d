#!/usr/bin/env bash
# The shared library exports just what symbols.txt lists, and neither library can clash with a user's names.
# usage: symbols.sh SHARED_LIBRARY STATIC_LIBRARY
set -euo pipefail
cd "$(dirname "$0")"
export LC_ALL=C

globals() { nm --extern-only --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort -u; }

fail() {
  echo "$1" >&2
  exit 1
}

diff -u symbols.txt <(globals --dynamic "$1") ||
  fail "The exports differ from symbols.txt. Add a new one there; an old one may never go."

diff -u symbols.txt <(cat ../../include/anydim/*.h | grep '^ANYDIM_API' | grep -oE 'anydim_\w+\(' | tr -d '(' | sort) ||
  fail "The headers declare other functions than symbols.txt lists."

! globals "$2" | grep -vE '^(anydim|ad)_' ||
  fail "These globals of the static library start with neither anydim_ nor ad_."

! objdump -p "$1" | awk '$1 == "NEEDED" { print $2 }' | grep -vE '^(lib(c|m|dl|pthread|gomp|omp)\.so|ld-linux)' ||
  fail "The library may need only libc, libm and OpenMP."

[[ $(objdump -p "$1" | awk '$1 == "SONAME" { print $2 }') == libanydim.so.0 ]] || fail "The SONAME has changed."

! nm --dynamic --undefined-only "$1" | grep -wE 'abort|exit|_exit|__assert_fail|stdout|stderr|printf|puts|perror' ||
  fail "The library may never print or abort."
