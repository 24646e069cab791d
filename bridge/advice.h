/* Telling the user what to install. */
#pragma once

#include "plan.h"

/* Write one line if the program can see GPUs and the plan has code for none of them. */
void advise(const struct plan *plan, const struct marker *marker, const char *binary);
