// RAPL's counters, read from a folder that is laid out as Linux's is.
#include <ftw.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/files.h"
#include "base/memory.h"
#include "measure/energy.h"

static int make_folder(void **state) {
  const char *parent = getenv("TMPDIR");
  *state = string_format("%s/anydim-powercap-XXXXXX", parent ? parent : "/tmp");
  return mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
  (void)status, (void)type, (void)place;
  return remove(path);
}

static int remove_folder(void **state) {
  const int result = nftw(*state, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return result;
}

// A NULL count is one that may not be read.
static void write_zone(const char *root, int zone, const char *name, const char *microjoules) {
  const char *const files[][2] = {{"name", name}, {"max_energy_range_uj", "262000000\n"}, {"energy_uj", microjoules}};
  char *folder = string_format("%s/intel-rapl:%d", root, zone);
  assert_true(folder_create(folder));
  for (size_t i = 0; i < 3 && files[i][1]; i++) {
    char *path = string_format("%s/%s", folder, files[i][0]);
    assert_true(file_replace(path, files[i][1], strlen(files[i][1])));
    free(path);
  }
  free(folder);
}

static void packages_add_up_through_a_wrap_and_the_board_is_left_out(void **state) {
  write_zone(*state, 0, "package-0\n", "1000000\n");
  write_zone(*state, 1, "psys\n", "0\n");
  write_zone(*state, 2, "package-1\n", "261000000\n");
  const energy_reading before = energy_read(*state);
  write_zone(*state, 0, "package-0\n", "3500000\n");
  write_zone(*state, 1, "psys\n", "99000000\n");
  write_zone(*state, 2, "package-1\n", "4000000\n");
  const energy_reading after = energy_read(*state);
  assert_true(energy_joules_between(&before, &after) == 2.5 + 5);
}

static void one_unreadable_package_leaves_the_energy_unknown(void **state) {
  write_zone(*state, 0, "package-0\n", "1000000\n");
  write_zone(*state, 1, "package-1\n", NULL);
  const energy_reading reading = energy_read(*state);
  assert_true(isnan(energy_joules_between(&reading, &reading)));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(packages_add_up_through_a_wrap_and_the_board_is_left_out, make_folder,
                                      remove_folder),
      cmocka_unit_test_setup_teardown(one_unreadable_package_leaves_the_energy_unknown, make_folder, remove_folder),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
