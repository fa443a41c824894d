/* One peer, or one op, does not hold up the others. */
#include "harness.h"
