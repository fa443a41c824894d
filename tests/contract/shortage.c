/* No shortage of memory, descriptors or disk space crashes the host. */
#include "harness.h"
