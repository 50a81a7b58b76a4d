#!/usr/bin/env bash
# Installs a build, moves it, and uses it in each of the ways that a user's program might.
# usage: install.sh BUILD_FOLDER C_COMPILER
set -euxo pipefail
examples=$(cd "$(dirname "$0")/../../examples" && pwd)
compiler=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cmake --install "$1" --prefix "$scratch/first"
mv first prefix
library_folder=$(dirname "$(find "$PWD/prefix" -name libanydim.a)")
[[ ! -e $1/bin/anydim ]] || prefix/bin/anydim --version

cmake -S "$examples" -B with-cmake -DCMAKE_PREFIX_PATH="$PWD/prefix" -DCMAKE_C_COMPILER="$compiler"
cmake --build with-cmake --target example_attention
with-cmake/example_attention

export PKG_CONFIG_PATH=$library_folder/pkgconfig
read -ra flags < <(pkg-config --cflags --libs anydim)
"$compiler" -std=c99 -Wall -Wextra -Wpedantic -Werror "$examples/decode.c" "${flags[@]}" -lm -o shared
LD_LIBRARY_PATH=$library_folder ./shared

rm "$library_folder"/libanydim.so*
read -ra flags < <(pkg-config --static --cflags --libs anydim)
"$compiler" "$examples/decode.c" "${flags[@]}" -o static
./static

# The headers serve C++ too, with the same defaults.
if command -v c++; then
  c++ -std=c++11 -Wall -Wextra -Wpedantic -Werror -x c++ - "${flags[@]}" -o from-c++ <<'CODE'
#include <anydim/anydim.h>
int main() {
  const anydim_attention_args args = ANYDIM_ATTENTION_ARGS_INIT;
  return !(args.struct_size == sizeof args && args.window_left == -1 && args.scale != args.scale && *anydim_version());
}
CODE
  ./from-c++
fi
