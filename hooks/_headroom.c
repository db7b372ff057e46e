/* The tap's frames must not count against the job's recursion limit.
 *
 * A wrapped function is called through an object that costs no depth itself. Near the limit, that
 * object raises the limit for the length of the call. Anywhere else the limit is left alone, because
 * every thread shares it. Nothing here is async-signal-safe.
 */
#define Py_LIMITED_API 0x030A0000
#include "_headroom.h"

#include <stdbool.h>
#include <stddef.h>
#include <structmember.h>

enum { EXTRA_DEPTH = 100 };

/* Only a vectorcall is free of a recursion check. The stable interface names these from Python 3.12
 * on, and they have the same values in 3.10 and 3.11. */
#define HAS_VECTORCALL (1UL << 11)
#define COUNT_MASK (~(size_t)0 >> 1)

struct wrapper {
    PyObject_HEAD
    PyObject *function;
    PyObject *(*call)(PyObject *, PyObject *const *, size_t, PyObject *);
};

static PyObject *wrapper_type;
static PyObject *descend;
static int borrowers; /* Calls that now run under a raised limit. The GIL guards it. */
static int own_limit;

static void raise_limit(void) {
    if (borrowers++ > 0) return;
    own_limit = Py_GetRecursionLimit();
    Py_SetRecursionLimit(own_limit + EXTRA_DEPTH);
}

static void restore_limit(void) {
    if (--borrowers > 0) return;
    bool job_has_set_another = Py_GetRecursionLimit() != own_limit + EXTRA_DEPTH;
    if (!job_has_set_another) Py_SetRecursionLimit(own_limit);
}

/* Returns 1 or 0, or -1 if one of the job's signal handlers has raised meanwhile. */
static int is_short_of_room(void) {
    if (borrowers > 0) return 1; /* The room that there seems to be may be taken away at any moment. */
    PyObject *result = PyObject_CallNoArgs(descend);
    if (result != NULL) {
        Py_DECREF(result);
        return 0;
    }
    if (!PyErr_ExceptionMatches(PyExc_RecursionError)) return -1;
    PyErr_Clear();
    return 1;
}

static PyObject *call_with_arguments(PyObject *function, PyObject *const *values, Py_ssize_t count, PyObject *names) {
    PyObject *positional = PyTuple_New(count);
    PyObject *keywords = PyDict_New();
    bool complete = positional != NULL && keywords != NULL;
    for (Py_ssize_t index = 0; complete && index < count; index++) {
        Py_INCREF(values[index]);
        PyTuple_SetItem(positional, index, values[index]);
    }
    Py_ssize_t name_count = names == NULL ? 0 : PyTuple_Size(names);
    for (Py_ssize_t index = 0; complete && index < name_count; index++)
        complete = PyDict_SetItem(keywords, PyTuple_GetItem(names, index), values[count + index]) == 0;
    PyObject *result = complete ? PyObject_Call(function, positional, keywords) : NULL;
    Py_XDECREF(positional);
    Py_XDECREF(keywords);
    return result;
}

static PyObject *call(PyObject *self, PyObject *const *values, size_t count, PyObject *names) {
    int short_of_room = is_short_of_room();
    if (short_of_room < 0) return NULL;
    if (short_of_room) raise_limit();
    PyObject *function = ((struct wrapper *)self)->function;
    PyObject *result = call_with_arguments(function, values, (Py_ssize_t)(count & COUNT_MASK), names);
    if (short_of_room) restore_limit();
    return result;
}

/* Python wants this slot too, and uses it only for an explicit `__call__`. */
static PyObject *call_plainly(PyObject *self, PyObject *positional, PyObject *keywords) {
    return PyObject_Call(((struct wrapper *)self)->function, positional, keywords);
}

static PyMemberDef MEMBERS[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(struct wrapper, call), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};
static PyType_Slot SLOTS[] = {{Py_tp_call, call_plainly}, {Py_tp_members, MEMBERS}, {0, NULL}};
static PyType_Spec SPEC = {
    .name = "_crash.WithHeadroom",
    .basicsize = sizeof(struct wrapper),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | HAS_VECTORCALL,
    .slots = SLOTS,
};

PyObject *headroom_configure(PyObject *module, PyObject *function) {
    (void)module;
    wrapper_type = PyType_FromSpec(&SPEC);
    if (wrapper_type == NULL) return NULL;
    Py_INCREF(function);
    descend = function;
    Py_RETURN_NONE;
}

/* The function is kept for good, as the tap's kernels are. */
PyObject *headroom_wrap(PyObject *module, PyObject *function) {
    (void)module;
    if (wrapper_type == NULL) return PyErr_Format(PyExc_RuntimeError, "call measure_headroom_with first");
    struct wrapper *wrapper = (struct wrapper *)PyType_GenericAlloc((PyTypeObject *)wrapper_type, 0);
    if (wrapper == NULL) return NULL;
    Py_INCREF(function);
    wrapper->function = function;
    wrapper->call = call;
    return (PyObject *)wrapper;
}
