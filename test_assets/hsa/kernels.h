/* Making the HIP runtime load the code of libraries that we know nothing about. */
#pragma once

#include <stddef.h>

/* How many wrappers with kernels this thread has seen registered. Lower it after a dlclose. */
extern _Thread_local size_t wrapper_count;

/* Start HIP, and return how many GPUs it sees. */
int start_hip(void);
/* Ask for one kernel of each wrapper on each GPU. Print a line for each failure, and count them. */
int use_kernels(void);
