/* Built twice, with the first linked to the second: each link passes the call on to the next. */
#define _GNU_SOURCE
#include <dlfcn.h>

int link_in_chain(void) {
    int (*next)(void) = dlsym(RTLD_NEXT, "link_in_chain");
    return next ? NUMBER * 10 + next() : NUMBER;
}

/* The default scope of a library that was loaded locally includes that library. */
int finds_itself(void) { return dlsym(RTLD_DEFAULT, "finds_itself") != 0; }
