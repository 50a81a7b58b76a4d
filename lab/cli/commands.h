// The commands. Each is a file in this folder, and a row of the table in main.c.
#ifndef LAB_CLI_COMMANDS_H
#define LAB_CLI_COMMANDS_H

#include "cli/arguments.h"

extern const command bench_command;
extern const command run_command;
extern const command list_command;
extern const command submit_command;
extern const command advise_command;
extern const command compare_command;
extern const command report_command;
extern const command verify_command;
extern const command env_command;

#endif
