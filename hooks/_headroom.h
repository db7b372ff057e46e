/* Keeps the tap's frames from counting against the job's recursion limit. */
#pragma once

#include <Python.h>

/* These are `measure_headroom_with` and `with_headroom` of _crash.pyi. They need the GIL. Not signal-safe. */
PyObject *headroom_configure(PyObject *module, PyObject *function);
PyObject *headroom_wrap(PyObject *module, PyObject *function);
