// Checks the vector vocabulary of each instruction set that this CPU has.
#include <stdio.h>

#include "simd/checks.h"

int main(void) {
  const simd_checks *const sets[] = {EACH_ISA(&simd_checks)};
  int passed = 0, failed = 0;
  for (int isa = 0; isa < (int)(sizeof sets / sizeof(void *)) && anydim_available_isa(isa); isa++) {
    printf("%s\n", anydim_available_isa(isa));
    for (size_t i = 0; i < sets[isa]->count; i++) {
      const int line = sets[isa]->rows[i].run();
      if (line) printf("FAIL %s, at vocabulary.c:%d\n", sets[isa]->rows[i].name, line);
      *(line ? &failed : &passed) += 1;
    }
  }
  printf("%d passed, %d failed\n", passed, failed);
  return failed > 0;
}
