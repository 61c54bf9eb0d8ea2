/* A Python module whose `call` calls back into Python, and whose `bare` spins like a hand-written
   BLAS kernel, with neither an unwind table nor a frame pointer. */
#include <Python.h>

static PyObject *extension_call(PyObject *module, PyObject *function)
{
    PyObject *result = PyObject_CallObject(function, NULL);
    __asm__ volatile("" ::: "memory");
    return result;
}

void bare_loop(void);
__asm__(".text; .local bare_loop; .type bare_loop, @function; bare_loop:"
        "push %rbp; mov $300000000, %ebp; 1: dec %ebp; jnz 1b; pop %rbp; ret;"
        ".size bare_loop, . - bare_loop");

static PyObject *bare(PyObject *module, PyObject *unused)
{
    bare_loop();
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = { { "call", extension_call, METH_O }, { "bare", bare, METH_NOARGS }, { 0 } };
static PyModuleDef module = { PyModuleDef_HEAD_INIT, "extension", 0, -1, methods };

PyMODINIT_FUNC PyInit_extension(void) { return PyModule_Create(&module); }
