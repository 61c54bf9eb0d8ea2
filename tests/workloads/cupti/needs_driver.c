// Like CUPTI 13.2 on a machine with no driver, where every call overflows the stack.
#include <stdlib.h>

void cuptiActivityGetStructSize(void) { abort(); }
void cuptiGetVersion(void) { abort(); }
