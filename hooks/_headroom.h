#include <Python.h>

/* Both need the GIL. _crash.pyi describes them. */
PyObject *headroom_configure(PyObject *module, PyObject *descend);
PyObject *headroom_wrap(PyObject *module, PyObject *function);
