/* Finds where the calling thread is in Python, without the GIL. A thread's frames change only while it
 * runs Python, so from inside a native call they stand still, and keep their code alive.
 *
 * This reads the interpreter's own structures, which is why the tap is built for one Python.
 */
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <frameobject.h>

#define PYTHON_3_11 0x030B0000
#define PYTHON_3_13 0x030D0000
#define PYTHON_3_14 0x030E0000

#if PY_VERSION_HEX >= PYTHON_3_14
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= PYTHON_3_11
#include <internal/pycore_frame.h>
#endif

#include "frames.h"

/* This is more than _callsites.py keeps, because the interpreter's entry frames come in between. */
enum { MOST_FRAMES = 512 };

uint64_t flightrec_stack_key(void) {
    PyThreadState *thread = PyGILState_GetThisThreadState();
    if (thread == NULL) {
        return 0;
    }
    uint64_t key = 0;
#if PY_VERSION_HEX >= PYTHON_3_13
    _PyInterpreterFrame *frame = thread->current_frame;
    for (int depth = 0; frame != NULL && depth < MOST_FRAMES; depth++) {
        key = flightrec_mix(key, (uintptr_t)frame->instr_ptr);
        frame = frame->previous;
    }
#elif PY_VERSION_HEX >= PYTHON_3_11
    _PyInterpreterFrame *frame = thread->cframe->current_frame;
    for (int depth = 0; frame != NULL && depth < MOST_FRAMES; depth++) {
        key = flightrec_mix(key, (uintptr_t)frame->prev_instr);
        frame = frame->previous;
    }
#else
    PyFrameObject *frame = thread->frame;
    for (int depth = 0; frame != NULL && depth < MOST_FRAMES; depth++) {
        key = flightrec_mix(key, (uintptr_t)frame->f_code);
        key = flightrec_mix(key, (uint64_t)frame->f_lasti);
        frame = frame->f_back;
    }
#endif
    return key;
}
