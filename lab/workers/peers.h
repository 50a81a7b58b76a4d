// Finds what the lab is compared with: an interpreter that has PyTorch, and other builds of anydim.
#ifndef LAB_WORKERS_PEERS_H
#define LAB_WORKERS_PEERS_H

// Each of these gives a string to be freed, or NULL and an error.

// ANYDIM_PEERS; or else .peers in the checkout whose build folder holds this command, where `make peers` installs; or
// else the prefix that this command is installed in, such as a Python environment.
char *peers_folder(void);

// `named` if that is not NULL; or else ANYDIM_PYTHON; or else the first of the peers' interpreter and python3 to have
// PyTorch. This does not import it, and so is quick.
char *peers_find_python(const char *named);

// The absolute path of the folder, in or below `build_folder`, that holds libanydim.
char *peers_find_build(const char *build_folder);

#endif
