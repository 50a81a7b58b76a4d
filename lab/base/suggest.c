// The nearest name, by edit distance and by what two names have in common.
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

// Whether `part` abbreviates `whole` or is a piece of it, as "dim" is of "head-dim". Two letters count only at the
// start.
static bool is_part_of(const char *part, const char *whole) {
  const size_t length = strlen(part);
  for (const char *start = whole; *start && length >= (start == whole ? 2 : 3); start++) {
    size_t same = 0;
    while (same < length && alike(part[same], start[same])) same++;
    if (same == length) return true;
  }
  return false;
}

static void add_name(suggestion *nearest, const char *name) {
  static const char CUT[] = "...";
  const size_t used = strlen(nearest->names), room = sizeof nearest->names - used;
  if ((size_t)snprintf(nearest->names + used, room, "%s%s", used ? ", " : "", name) >= room)
    memcpy(nearest->names + sizeof nearest->names - sizeof CUT, CUT, sizeof CUT);
}

void suggestion_consider(suggestion *nearest, const char *candidate) {
  add_name(nearest, candidate);
  const char *typed = nearest->typed + strspn(nearest->typed, "-"), *name = candidate + strspn(candidate, "-");
  const size_t typed_length = strlen(typed), length = strlen(name);
  if (typed_length == 0 || typed_length > LONGEST_NAME || strlen(candidate) > LONGEST_NAME) return;
  const size_t distance = edit_distance(typed, typed_length, name, length);
  const bool near = distance <= (typed_length + 2) / 3 && distance < length;
  const bool overlaps = is_part_of(typed, name) || (length >= 3 && is_part_of(name, typed));
  // One slip of the fingers is the likeliest, then a name that is longer or shorter, and only then several slips.
  const size_t rank = distance <= 1 || overlaps ? distance : LONGEST_NAME + distance;
  if (!(near || overlaps) || (nearest->best[0] && rank >= nearest->rank)) return;
  memcpy(nearest->best, candidate, strlen(candidate) + 1);
  nearest->rank = rank;
}

const char *suggestion_hint(suggestion *nearest) {
  if (!nearest->best[0]) return "";
  snprintf(nearest->hint, sizeof nearest->hint, "; did you mean '%s'?", nearest->best);
  return nearest->hint;
}

const char *suggestion_hint_or_list(suggestion *nearest, const char *lead_in) {
  if (nearest->best[0] || !nearest->names[0]) return suggestion_hint(nearest);
  snprintf(nearest->hint, sizeof nearest->hint, "; %s %s", lead_in, nearest->names);
  return nearest->hint;
}
