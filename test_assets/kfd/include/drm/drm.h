/* linux/kfd_ioctl.h includes this header, which Debian 12 lacks, but needs only the types. */
#include <linux/types.h>
