/* The one lock over the bridge's state.
 *
 * Registration runs in constructors, under the dynamic loader's lock, and then takes this one. So
 * whoever holds this one must not call the loader, nor HIP or HSA, which may call it. Nor does it
 * expand or check code, which takes long. */
#pragma once

void lock(void);
void unlock(void);
