/* rocprofiler-sdk keeps the bundle that a binary registers. It later reads the kernels' names from
 * that bundle by its own calls to comgr, which we do not hear.
 *
 * The signs are those on which rocprofiler-register loads the SDK: a tool's entry point, or one of
 * three variables. The SDK's own entry point shows that it is here already. A profiler that
 * attaches to a running process has missed the earlier registrations, so it needs no sign before
 * then. */
#include "profiler.h"

#include "report.h"
#include "scope.h"

static bool defines_entry_point(const struct module *module, void *unused) {
    (void)unused;
    return scope_export(module, "rocprofiler_configure") ||
           scope_export(module, "rocprofiler_set_api_table");
}

bool profiler_is_attached(void) {
    return is_set("ROCP_TOOL_LIBRARIES") || is_set("ROCPROFILER_REGISTER_LIBRARY") ||
           is_set("ROCPROFILER_REGISTER_FORCE_LOAD") || module_for_each(defines_entry_point, NULL);
}
