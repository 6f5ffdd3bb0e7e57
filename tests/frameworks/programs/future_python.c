/* Preloaded, it makes the interpreter pass for a version that does not exist yet. */
const char *Py_GetVersion(void) { return "3.99.0 (main, Jan  1 2099, 00:00:00) [GCC 99.0.0]"; }
