/* A library whose `run` spins in the function that -DNAME names. */
#include "spin.h"

SPINNER(NAME, 0.2)

void run(void)
{
    NAME();
    KEEP_FRAME();
}
