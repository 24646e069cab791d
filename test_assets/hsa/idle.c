/* Functions that have nothing to do here but succeed. */

#define SUCCEEDS(name)                                                                             \
    int name(void) {                                                                               \
        return 0;                                                                                  \
    }

SUCCEEDS(hsa_amd_agents_allow_access)
SUCCEEDS(hsa_amd_memory_pool_free)
SUCCEEDS(hsa_amd_memory_unlock)
SUCCEEDS(hsa_amd_profiling_set_profiler_enabled)
SUCCEEDS(hsa_amd_register_system_event_handler)
SUCCEEDS(hsa_executable_freeze)
SUCCEEDS(hsa_executable_iterate_symbols)
SUCCEEDS(hsa_queue_destroy)
SUCCEEDS(hsa_signal_destroy)
