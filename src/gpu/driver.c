// Finding a driver's functions.
#include "gpu/driver.h"

#include <dlfcn.h>
#include <string.h>

ad_driver_library ad_find_driver_symbols(void *library, const ad_driver_symbol *symbols, int count) {
  ad_driver_library found = {.emulated = dlsym(library, "anydim_emulator") != NULL};
  for (int i = 0; i < count; i++) {
    void *address = dlsym(library, symbols[i].name);
    if (!address) found.missing_symbol = symbols[i].name;
    memcpy(symbols[i].function_pointer, (const void *)&address, sizeof address);
  }
  return found;
}
