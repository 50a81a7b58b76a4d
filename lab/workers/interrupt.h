// Ctrl-C and SIGTERM, as a flag that waits look at, so that a run can end tidily.
#ifndef LAB_WORKERS_INTERRUPT_H
#define LAB_WORKERS_INTERRUPT_H

#include <stdbool.h>

// Between these two, the signals set the flag in place of what they did before.
void interrupts_catch(void);
void interrupts_restore(void);

bool interrupted(void);

#endif
