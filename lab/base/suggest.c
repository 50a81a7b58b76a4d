// The nearest name, by edit distance.
#include "base/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = sizeof((suggestion){0}.best) - 1 };

static bool alike(char a, char b) {
  return tolower(a == '_' ? '-' : (unsigned char)a) == tolower(b == '_' ? '-' : (unsigned char)b);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

// Insertions, deletions, replacements and swaps of neighbours each cost 1. Only the last three rows are kept.
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
  size_t rows[3][LONGEST_NAME + 1] = {{0}};
  for (size_t i = 0; i <= a_length; i++) {
    size_t *row = rows[i % 3];
    const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
    for (size_t j = 0; j <= b_length; j++) {
      if (i == 0 || j == 0) {
        row[j] = i + j;
        continue;
      }
      row[j] = smaller(smaller(above[j], row[j - 1]) + 1, above[j - 1] + !alike(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
        row[j] = smaller(row[j], two_above[j - 2] + 1);
    }
  }
  return rows[a_length % 3][b_length];
}

void suggestion_consider(suggestion *nearest, const char *candidate) {
  const size_t typed_length = strlen(nearest->typed), length = strlen(candidate);
  if (typed_length == 0 || typed_length > LONGEST_NAME || length > LONGEST_NAME) return;
  const size_t distance = edit_distance(nearest->typed, typed_length, candidate, length);
  const bool near = distance <= (typed_length + 2) / 3 && distance < length;
  const bool shortened =
      typed_length >= 2 && edit_distance(nearest->typed, typed_length, candidate, smaller(length, typed_length)) == 0;
  if (!(near || shortened) || (nearest->best[0] && distance >= nearest->distance)) return;
  memcpy(nearest->best, candidate, length + 1);
  nearest->distance = distance;
}

const char *suggestion_hint(suggestion *nearest) {
  if (!nearest->best[0]) return "";
  snprintf(nearest->hint, sizeof nearest->hint, "; did you mean '%s'?", nearest->best);
  return nearest->hint;
}
