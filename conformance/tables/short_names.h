// Short names for the constants that fill the tables' rows, so that a row fits on a line.
#ifndef CONFORMANCE_TABLES_SHORT_NAMES_H
#define CONFORMANCE_TABLES_SHORT_NAMES_H

#define F32 ANYDIM_F32
#define F16 ANYDIM_F16
#define BF16 ANYDIM_BF16
#define I32 ANYDIM_I32
#define I64 ANYDIM_I64
#define BOOL ANYDIM_BOOL

#define START ANYDIM_ALIGN_START
#define END ANYDIM_ALIGN_END

#define T CONF_TRANSPOSED

#endif
