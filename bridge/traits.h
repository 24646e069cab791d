/* How HIP runtimes differ. A runtime cannot be asked before it has started, so all of this is read
 * from its library in memory. */
#pragma once

#include "module.h"

/* A runtime's version is that of its newest symbols, so HIP 5.7 counts as 5.6 and HIP 6.3 as 6.2.
 * It is 0 if its symbols have no versions. */
#define VERSION(major, minor) ((major) * 1000U + (minor))
#define NEWEST_TESTED VERSION(7, 2)

unsigned traits_version(const struct module *runtime);
/* Whether we know that it loads comgr as it starts, and shows it every code object. That a runtime
 * calls comgr does not show that it reads them in no other way. */
bool traits_is_tested(unsigned version);
/* Whether it reads archives by itself. */
bool traits_has_loader(const struct module *runtime, unsigned version);
bool traits_runs_generic_code(unsigned version);
/* Whether it must see a stub fail to build; see stub.c. */
bool traits_forgets_failed_loads(unsigned version);
/* Whether it gives a GPU a sibling's code where a bundle has none of the GPU's own. The caller
 * holds the lock. */
bool traits_runs_sibling_code(const struct module *runtime);

/* Read one of HIP's own variables that turn something on or off. HIP heeds them in any program. */
bool traits_switch(const char *name, bool usual);
