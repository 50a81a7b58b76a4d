// The list of tables. Each is a file in tables/, named as the table is.
#include "conformance/conformance.h"

extern const conf_table conf_attention;

const conf_table *const conf_tables[] = {
    &conf_attention,
    NULL,
};
