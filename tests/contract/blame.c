/* A fault of one op fails that op, and does no harm to its rail or to other peers. */
#include "harness.h"
