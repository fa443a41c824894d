/* Once a session has ended, nothing more comes of it. */
#include "harness.h"
